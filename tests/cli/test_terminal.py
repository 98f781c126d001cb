"""What every command prints: in pipes and narrow terminals, with odd names, and as help."""

import dataclasses
import fcntl
import json
import os
import pty
import re
import shlex
import struct
import subprocess
import sys
import termios
from collections import Counter
from contextlib import suppress

import pytest
import typer
from outputs import shown
from paths import RESULTS
from rich.cells import cell_len
from trace_files import training, write
from typer.testing import CliRunner

from feedbench.cli import app
from feedbench.report import terminal
from feedbench.report.page import Bullets, Facts, Page, Paragraph, Section
from feedbench.report.result import BaseResult

WITH_TABLES = [
    file
    for file in sorted(RESULTS.glob("*.json"))
    if file.stem not in ("schema-1-data-info", "schema-1-cache-inspect")
]
each_result = pytest.mark.parametrize("file", WITH_TABLES, ids=lambda file: file.stem)

ODD = "[/oops][bold]\x1b[2J\x9b\x07:smile:\udcff"
ODD_AS_SHOWN = "[/oops][bold]?[2J??:smile:?"


def widest(text):
    """The code that ends a tuning is left whole, to be pasted."""
    return max(map(cell_len, re.split(r"\nimport feedbench|\n--- a/", text)[0].splitlines()))


def figures(text):
    return Counter(re.findall(r"\b\d+(?:[.,]\d+)*", text))


@each_result
@pytest.mark.parametrize("width", [30, 40, 60, 80])
def test_a_narrow_terminal_loses_no_figure(file, width):
    result = BaseResult.load(file)
    narrow = shown(result, width)
    assert widest(narrow) <= width
    assert figures(shown(result)) - figures(narrow) == Counter()


@pytest.mark.parametrize("width", [40, 60, 80, 100])
def test_long_names_wrap_at_their_punctuation(width):
    result = BaseResult.load(RESULTS / "schema-1.json")
    result.rows, result.findings = [row for row in result.rows if row.gpus == 1], []
    result.rows[0].pipeline = "dataloader:workers=16:prefetch=4:persistent=0:pin=1"
    result.rows[1].pipeline = "写真を読む.py:もっと速く読み込む関数の名前"
    text = shown(result, width)
    table = text[text.index("─") : text.index("\n- ")]
    assert widest(table) <= width
    parts = table.count("dataloader:")
    assert parts > 0
    assert [table.count(each) for each in ("workers=16", "prefetch=4", "pin=1")] == [parts] * 3
    wide = "".join(each for each in result.rows[1].pipeline if not each.isascii())
    assert "".join(each for each in table if each in wide) == wide * parts


def test_a_row_that_becomes_a_sentence_keeps_each_figure_with_its_heading():
    text = shown(BaseResult.load(RESULTS / "schema-1-ceiling.json"), 37)
    rows = text.partition("Slowest layers")[0]
    assert "; batch 50" in rows
    assert not re.search(r"[^;]\n +\d", rows)


def test_a_label_with_no_value_and_a_closing_colon_are_shown():
    blocks = [Facts([("comment", "")]), Paragraph("It ends so:"), Bullets([])]
    text = terminal.as_text(Page("title", [], [Section("title", blocks)]))
    assert text == "comment\n\nIt ends so:\n"


def test_a_chart_with_nothing_to_draw_does_not_cost_the_report():
    result = BaseResult.load(RESULTS / "schema-1-trace.json")
    result.gpus, result.findings = [], []
    assert "Costliest kernels" in shown(result)


@each_result
def test_an_ascii_terminal_gets_no_question_marks_for_signs(file):
    result = BaseResult.load(file)
    if result.command == "compare":
        result.rows[-1].samples_per_s_stdev = result.rows[-1].samples_per_s / 100
        assert "+-1.0%" in shown(result, 60, "ascii")
    text = shown(result, 60, "ascii")
    assert widest(text) <= 60
    assert text.count("?") == shown(result, 60).count("?")


def with_odd_names(value, key=None):
    if dataclasses.is_dataclass(value):
        return dataclasses.replace(value, **with_odd_names(vars(value)))
    if isinstance(value, dict):
        return {name: with_odd_names(each, name) for name, each in value.items()}
    if isinstance(value, list):
        return [with_odd_names(each, key) for each in value]
    users = "pipeline workload name data path file layer script hosts before reasons conclusion"
    return ODD + value if isinstance(value, str) and key in users.split() else value


@each_result
def test_names_in_a_result_stay_text(file):
    text = shown(with_odd_names(BaseResult.load(file)))
    assert ODD_AS_SHOWN in text
    assert text.replace("\n", "").isprintable()


def invoked(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture
def odd_folder(tmp_path):
    (folder := tmp_path / f"{ODD}\nforged").mkdir(parents=True)
    for label in (ODD.replace("/", ""), "plain"):
        (folder / f"{label}.txt").write_text("one line\nand another\n")
    return folder


@pytest.mark.parametrize("command", ["data info", "cache inspect", "cache list --directory"])
def test_paths_stay_text(command, odd_folder):
    ran = invoked(*command.split(), odd_folder)
    assert (ran.exit_code, "[/oops][bold]" in ran.output) == (0, True)
    assert ran.output.replace("\n", "").isprintable()
    assert "\nforged" not in ran.output


def feedbench(*arguments, stdout, **variables):
    ours = ("COLUMNS", "LINES", "NO_COLOR", "FORCE_COLOR", "TTY_COMPATIBLE", "PYTHONUNBUFFERED")
    inherited = {name: value for name, value in os.environ.items() if name not in ours}
    return subprocess.Popen(
        [sys.executable, "-m", "feedbench", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=stdout,
        stderr=subprocess.PIPE,
        env={**inherited, "TERM": "xterm", **variables},
    )


def in_a_terminal(columns, *arguments, **variables):
    ours, its = pty.openpty()
    fcntl.ioctl(its, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    with feedbench(*arguments, stdout=its, **variables) as process:
        os.close(its)
        text = b""
        with suppress(OSError):  # which is how a terminal ends
            while more := os.read(ours, 4096):
                text += more
        os.close(ours)
        assert process.wait() == 0, process.stderr.read()
    return text.decode()


@pytest.fixture
def slowed(tmp_path):
    """The arguments of a diff, which has a row in red."""
    result = json.loads((old := RESULTS / "schema-1.json").read_text())
    result["rows"][0]["status"] = "different"
    (new := tmp_path / "new.json").write_text(json.dumps(result))
    return "diff", old, new


def test_colour_is_only_for_a_terminal_that_wants_it(slowed):
    red = re.compile(r"\x1b\[(\d+;)*31m")
    assert red.search(in_a_terminal(80, *slowed))
    assert not red.search(in_a_terminal(80, *slowed, NO_COLOR="1"))
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    piped, errors = feedbench(*slowed, stdout=subprocess.PIPE, **ascii_only).communicate()
    assert (b"feed_dict" in piped, b"\x1b" in piped, errors) == (True, False, b"")


def test_the_terminals_own_width_is_used(digits):
    lines = in_a_terminal(40, "data", "info", digits).splitlines()
    assert [line for line in lines if len(line) > 40 and str(digits) not in line] == []


@pytest.mark.parametrize("command", ["trace", "cache inspect"])
def test_a_reader_that_has_gone_is_no_error(command, tmp_path):
    path = write(tmp_path / "t.json", training([0, 50]))
    reader, writer = os.pipe()
    os.close(reader)
    with feedbench(*command.split(), path, stdout=writer) as process:
        os.close(writer)
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def commands(command, words=()):
    yield words, command
    for name, each in getattr(command, "commands", {}).items():
        yield from commands(each, (*words, name))


COMMANDS = dict(commands(typer.main.get_command(app)))
each_command = pytest.mark.parametrize("words", COMMANDS, ids=lambda words: " ".join(words) or "-")


@each_command
def test_every_help_has_examples_that_parse(words):
    examples = re.findall(r"feedbench (.*)", COMMANDS[words].epilog or "")
    assert any(shlex.split(each)[: len(words)] == list(words) for each in examples)
    assert f"feedbench {examples[0]}" in " ".join(invoked(*words, "--help").output.split())
    for example in examples:
        typed = shlex.split(example.partition(" > ")[0])
        named = max((each for each in COMMANDS if tuple(typed[: len(each)]) == each), key=len)
        # Unknown flags, values of the wrong type and missing arguments all raise.
        assert named and not COMMANDS[named].make_context("feedbench", typed[len(named) :]).args


@each_command
@pytest.mark.parametrize("width", [60, 80])
def test_help_fits_whole_and_names_the_value_of_each_option(words, width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    command = COMMANDS[words]
    text = command.get_help(command.context_class(command, info_name="feedbench"))
    lines = text.partition("Examples:")[0].splitlines()  # those stay whole, to be pasted
    assert [line for line in lines if len(line) > width] == []
    assert not re.search(r"--\S+ <\w|…|[a-z]\.\.\.$", "\n".join(lines), re.M)
    for each in command.params:
        assert "".join(each.help.split()) in "".join(text.split())
        assert all(flag in text for flag in each.opts if flag.startswith("-"))


@pytest.mark.parametrize("command", ["trace", "report", "compare --data", "tune --pipeline"])
def test_errors_stay_text(command):
    ran = invoked(*command.split(), ODD.replace(":", ""))
    assert (ran.exit_code, "[/oops][bold]?[2J" in ran.stderr) == (2, True)
    assert ran.stderr.rstrip().isprintable()
