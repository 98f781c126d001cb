"""`feedbench report`, and a Result in a notebook."""

import csv
import io
import json
import shlex
import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from markdown_it import MarkdownIt
from paths import RESULTS
from PIL import Image
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.report import formats
from feedbench.report.result import BaseResult
from feedbench.timing import metrics
from feedbench.timing.timeline import Timeline

COMPARISON = RESULTS / "schema-1-timelines.json"
HOSTILE = '=<script src=x>"</svg>|**b**[l](//e)`$\\frac$ @me \x1b[2J\udcff'


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(html)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        if data.strip() and self.lasttag not in ("style", "title"):
            self.texts.append(data.strip())


def report(*arguments):
    return CliRunner().invoke(app, ["report", *map(str, arguments)])


def as_github_shows(markdown):
    return Parsed(MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(markdown))


@pytest.mark.parametrize("sample", sorted(RESULTS.iterdir()), ids=lambda file: file.name)
def test_every_kind_of_result_makes_a_page_that_needs_nothing_else(sample, tmp_path):
    ran = report(shutil.copy(sample, tmp_path / "result.json"))
    assert ran.exit_code == 0, ran.output
    page, keys = Parsed((tmp_path / "result.html").read_text()), json.loads(sample.read_text())
    assert page.texts[0].startswith(f"feedbench {keys.get('command', 'compare')}")
    if "conclusion" in keys:
        assert page.texts[1] == keys["conclusion"].splitlines()[0]
    assert not {"script", "img", "iframe"} & set(page.tags)
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert [link for link in links if not link.startswith(("#", "data:"))] == []
    ids = [value for name, value in page.attributes if name == "id"]
    assert len(ids) == len(set(ids))
    assert page.texts[-1].startswith(f"feedbench {keys.get('command', 'compare')} ")

    markdown, sheet = (report(sample, "--format", name).stdout for name in ("md", "csv"))
    assert page.texts[1] in as_github_shows(markdown).text
    assert list(csv.DictReader(io.StringIO(sheet)))
    if keys.get("device", {}).get("kind") == "emulated":
        assert all("emulated" in each.lower() for each in (page.text, markdown, sheet))


def test_a_comparison_has_each_chart_with_its_figures():
    result = fb.Result.load(COMPARISON)
    page = result.page()
    assert [section.title for section in page.filled_sections()][:6] == [
        *("Throughput", "Busy and idle", "Step times", "Scaling", "Cache growth", "Findings")
    ]
    rates, idle, timeline, steps, scaling = result.plot().axes
    assert [bar.get_width() for bar in rates.patches] == [row.samples_per_s for row in result.rows]
    errors = [np.ptp(lines.get_segments()[0][:, 0]) / 2 for lines in rates.collections]
    assert errors == pytest.approx([row.samples_per_s_stdev for row in result.rows])
    stacked = np.sum([[bar.get_width() for bar in part] for part in idle.containers], axis=0)
    assert stacked == pytest.approx([100 * row.idle_fraction for row in result.rows])
    on_two = [row for row in result.rows if row.gpus == 2]
    longest_s = max(sum(row.timeline["ms"]) for row in on_two) / 1000
    assert timeline.dataLim.x1 == pytest.approx(longest_s)
    assert list(steps.lines[0].get_ydata()) == on_two[0].timeline["ms"]
    ideal, first, *_ = scaling.lines
    assert list(ideal.get_ydata()) == [1, 2]
    assert first.get_ydata()[1] == pytest.approx(on_two[0].speedup)


def test_a_long_run_keeps_its_totals_and_its_longest_step():
    waits = np.full((2, 1001), 0.001)
    waits[1, 700] = 0.5
    ends = np.cumsum(waits.max(axis=0) + 0.01)
    asked = np.tile(np.append(0, ends[:-1]), (2, 1))
    ready = asked + waits
    timeline = Timeline(asked, asked, ready, ready, np.tile(ends, (2, 1)), np.ones((2, 1001)))
    course, measured = metrics.stretches(timeline, 1), metrics.measurement(timeline, 1)
    assert course["steps"] == [10] * 100
    assert sum(course["ms"]) == pytest.approx(1000 * measured.wall_s)
    assert (np.argmax(course["longest_step_ms"]), max(course["longest_step_ms"])) == (69, 510)
    held_up, slow = course["devices"]
    assert (held_up["replica_wait_ms"][69], slow["input_wait_ms"][69]) == (499, 509)
    for device in course["devices"]:
        idle_ms = sum(map(sum, device.values()))
        assert idle_ms / sum(course["ms"]) == pytest.approx(measured.idle_fraction)


@pytest.mark.parametrize(
    ("sample", "name"),
    [
        ("schema-1.json", '"feed_dict"'),
        ("schema-1-cache.json", '"cut-short"'),
        ("schema-1-trace.json", '"gemm"'),
        ("schema-1-profile.json", '"train.py"'),
        ("schema-1-data-info.json", '"cat"'),
        ("schema-1-ceiling.json", '"char-rnn"'),
    ],
)
def test_names_stay_text(sample, name, tmp_path):
    path = tmp_path / "result.json"
    path.write_text((RESULTS / sample).read_text().replace(name, json.dumps(HOSTILE)))
    result = BaseResult.load(path)
    html, markdown, sheet = (
        formats.contents(result.page(), f).decode() for f in ("html", "md", "csv")
    )
    for page in (Parsed(html), as_github_shows(markdown)):
        assert "**b**[l](//e)`$\\frac$" in page.text
        assert not {"script", "a", "em"} & set(page.tags)
    assert "@me" not in markdown.partition("```")[0]
    assert "\x1b" not in html + markdown + sheet
    cells = [cell for line in csv.reader(io.StringIO(sheet)) for cell in line]
    assert not any(cell.startswith("=") for cell in cells)


def test_a_name_stays_in_its_cell_and_is_no_formula():
    result = fb.Result.load(COMPARISON)
    result.rows[-1].pipeline = "=1|2\n3"
    last = list(csv.DictReader(io.StringIO(formats.contents(result.page(), "csv").decode())))[-1]
    assert last["pipeline"] == "'=1|2 3"
    assert "=1|2 3" in as_github_shows(formats.contents(result.page(), "md").decode()).texts


def test_a_chart_with_no_room_for_every_rank_keeps_the_one_that_waits():
    result = BaseResult.load(RESULTS / "schema-1-profile.json")
    result.ranks = [result.ranks[0] | {"rank": rank} for rank in range(32)]
    result.ranks[20]["seconds"] = result.ranks[0]["seconds"] | {"input_wait": 150}
    picture = formats.contents(result.page(), "svg").decode()
    assert ">rank 20<" in picture and "the 16 ranks that wait most" in picture


@pytest.mark.parametrize("sample", ["schema-1-timelines.json", "schema-1-cache.json"])
def test_of_200_rows_the_tables_have_all_and_the_charts_the_worst(sample):
    result = fb.Result.load(RESULTS / sample)
    result.rows = [replace(result.rows[0], pipeline=f"p{n}") for n in range(200)]
    result.rows[150] = replace(result.rows[150], status="different", idle_fraction=0.99)
    result.findings = []
    assert formats.contents(result.page(), "md").count(b"\n| p1") >= 111
    picture = formats.contents(result.page(), "svg").decode()
    assert "p150" in picture and "p100" not in picture and "Of 200, these are the" in picture


def test_pictures_say_that_they_are_emulated(tmp_path):
    for name in ("plots.svg", "plots.PNG"):
        assert report(RESULTS / "schema-1.json", "-o", tmp_path / name).exit_code == 0
    assert "EMULATED GPUs" in "".join(
        ElementTree.parse(tmp_path / "plots.svg").getroot().itertext()
    )
    with Image.open(tmp_path / "plots.PNG") as picture:
        assert (picture.format, picture.width) == ("PNG", 1000)


def test_a_result_shows_itself_and_becomes_a_dataframe():
    result = fb.Result.load(RESULTS / "schema-1.json")
    shown = Parsed(result._repr_html_())
    assert {"table", "svg"} <= set(shown.tags) and not {"html", "body"} & set(shown.tags)
    assert result.conclusion in shown.text
    frame = result.to_dataframe().set_index(["pipeline", "gpus"])
    first = frame.loc["feed_dict", 1]
    assert (first.samples_per_s, first.device) == (result.rows[0].samples_per_s, "emulated")
    assert len(frame) == len(result.rows)


@pytest.mark.usefixtures("warm_servers")
def test_the_command_that_is_rebuilt_for_a_library_run_repeats_it(digits, tmp_path):
    work = fb.workload("fcn5", digits, batch_size=8)
    first = fb.compare(work, ["fast"], step_ms=0, repeats=1, epochs=1)
    assert first.command_line is None
    words = shlex.split(first.page().about.blocks[-1].text)
    more = ["--repeats", "1", "--epochs", "1", "--json", str(tmp_path / "again.json")]
    assert CliRunner().invoke(app, [*words[1:], *more]).exit_code == 0
    again = fb.Result.load(tmp_path / "again.json")
    assert (again.workload, again.device) == (first.workload, first.device)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["-o", "page.docx"], "End its name with .html, .md, .csv"),
        (["--format", "markdwn"], "Unknown format"),
        (["-o", "absent/page.html"], "writable folder"),
        (["-o", "result.json", "--format", "md"], "would overwrite"),
    ],
)
def test_bad_options_get_a_message(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ran = report(shutil.copy(COMPARISON, "result.json"), *arguments)
    assert (ran.exit_code, message in ran.stderr) == (2, True)
    assert Path("result.json").read_text() == COMPARISON.read_text()


def test_an_edited_file_gets_a_message(tmp_path):
    (tmp_path / "file.json").write_text(COMPARISON.read_text().replace('"usable_cores"', '"cores"'))
    ran = report(tmp_path / "file.json")
    assert (ran.exit_code, "'usable_cores' is missing" in ran.stderr) == (2, True)
