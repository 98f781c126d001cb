"""What the panels of `feedbench cache` show, on rows whose every figure is known."""

import copy
from dataclasses import replace
from itertools import combinations

import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from paths import RESULTS

import feedbench as fb
from feedbench.commands.cache import conclusion as cache_verdict
from feedbench.commands.compare.result import Row
from feedbench.report import charts, drawing, formats
from feedbench.report.finding import Finding

STORED = fb.Result.load(RESULTS / "schema-1-cache.json")
MB = 10**6


def row(name, verdict=None, stored=(0, 0, 0, 0), written=(0, 0, 0, 0), read=(0, 5, 10, 15), **keys):
    """Its curves are in MB, from the start to the end of each of three epochs."""
    stored, written, read = ([int(MB * n) for n in each] for each in (stored, written, read))
    by_epoch = [
        {
            "seconds": 4.0 if n == 1 else 2.0,
            "idle_fraction": 0.25,
            "cache_bytes": stored[n],
            "cache_growth_bytes": stored[n] - stored[n - 1],
            "written_bytes": written[n] - written[n - 1],
            "memory_bytes": 400 * MB,
            "source_bytes_read": read[n] - read[n - 1],
        }
        for n in (1, 2, 3)
    ]
    curve = {
        "epoch": [0, 1, 2, 3],
        "cache_bytes": stored,
        "written_bytes": written,
        "memory_bytes": [300 * MB, *[400 * MB] * 3],
        "source_bytes_read": read,
    }
    cache = verdict and STORED.rows[1].cache | {"verdict": verdict}
    keys |= {"cache": cache, "cache_bytes_by_epoch": stored[1:], "by_epoch": by_epoch}
    return replace(STORED.rows[0], pipeline=name, curve=curve, **keys)


PLAIN = row("plain")
STABLE = row("sound", "stable", (0, 2, 2, 2), (0, 2, 2, 2), (0, 5, 5, 5))
GROWING = row("endless", "growing", written=(0, 2, 4, 6))
CUT_SHORT = row("cut", "never-completed", (0, 22e-6, 22e-6, 22e-6), (0, 4, 6, 8))
LOCKED = Row("blocked", 1, "tensorflow", "failed", ["tf.data found its cache locked"])


def result_of(*rows, findings=()):
    found = [
        Finding(code, "evidence", "fix", pipeline=each.pipeline, gpus=each.gpus)
        for each, code in findings
    ]
    return replace(STORED, rows=list(rows), findings=found)


def words(sheet):
    return [" ".join(each.get_text().split()) for each in sheet.texts]


def badges(sheet):
    boxed = [each for each in sheet.texts if each.get_bbox_patch()]
    return [(each.get_text(), to_hex(each.get_bbox_patch().get_facecolor())) for each in boxed]


def megabytes(panel):
    (line,) = panel.lines
    return [value / MB for value in line.get_ydata()]


def test_each_cache_has_the_shape_and_the_size_of_its_conclusion():
    rows = [PLAIN, STABLE, GROWING, CUT_SHORT]
    (sheet,) = result_of(*rows).plot().axes
    assert badges(sheet) == [
        ("no cache", charts.GREY),
        ("stable", charts.GREEN),
        ("growing", charts.ORANGE),
        ("never completed", charts.ORANGE),
    ]
    none, *caches = sheet.child_axes[::4]
    assert (none.get_title(), len(none.lines)) == ("Cache: none", 0)
    assert [megabytes(each) for each in caches] == [[0, 2, 2, 2], [0, 2, 4, 6], [0, 0, 0, 0]]
    titles = [each.get_title() for each in caches]
    assert titles == ["Cache size: 2 MB", "Cache size: 6 MB", "Cache: keeps nothing"]
    conclusion = cache_verdict.conclude(rows)
    assert "stable at 2 MB" in conclusion and "now at 6 MB" in conclusion
    assert len({each.get_ylim() for each in caches}) == 1
    assert "6 MB is still in the write buffer (pale)" in words(sheet)
    assert "8 MB written, and all thrown away" in words(sheet)


def test_what_is_thrown_away_is_hatched_and_a_lock_file_is_not_magnified():
    (sheet,) = result_of(row("cut", "never-completed", (0, 2, 1, 2), (0, 2, 4, 6))).plot().axes
    (area,) = sheet.child_axes[0].collections
    assert area.get_hatch() and area.get_paths()[0].vertices[:, 1].max() == 2 * MB
    assert megabytes(sheet.child_axes[0]) == [0, 0, 0, 0]
    assert "6 MB written, and all thrown away (hatched)" in words(sheet)
    assert result_of(CUT_SHORT).plot().axes[0].child_axes[0].get_ylim()[1] >= 2 * MB


def test_a_small_cache_visibly_grows_beside_a_large_one():
    large = row("large", "stable", (0, 900, 900, 900), (0, 900, 900, 900))
    panel = result_of(large, GROWING).plot().axes[0].child_axes[4]
    assert panel.get_title() == "Cache size: 6 MB (zoomed)"
    assert 6 * MB < panel.get_ylim()[1] < 7 * MB


def test_a_growing_cache_that_ends_flat_says_why():
    (sheet,) = result_of(row("ahead", "growing", (0, 6, 6, 6), (0, 6, 6, 6))).plot().axes
    assert words(sheet)[1:] == [
        "growing",
        "several epochs' worth was written ahead, so it ends flat",
    ]


@pytest.mark.parametrize(
    ("drawn", "code", "badge"),
    [
        (replace(STABLE, status="different"), "cache-stale", ("data differs", charts.RED)),
        (replace(PLAIN, status="different"), "frozen-order", ("data differs", charts.RED)),
        (STABLE, "cache-stale", ("stable, but at risk", charts.ORANGE)),
        (STABLE, "memory-growth", ("stable, but at risk", charts.ORANGE)),
        (LOCKED, "cache-locked", ("failed", charts.RED)),
    ],
)
def test_a_row_at_fault_never_looks_healthy(drawn, code, badge):
    (sheet,) = result_of(drawn, findings=[(drawn, code)]).plot().axes
    assert badges(sheet) == [badge] and f"finding: {code}" in words(sheet)
    assert charts.GREEN not in {line.get_color() for p in sheet.child_axes for line in p.lines}


def test_a_row_that_was_not_measured_gives_its_reason():
    (sheet,) = result_of(LOCKED).plot().axes
    assert words(sheet) == ["blocked", "failed", "Not measured: tf.data found its cache locked"]


def test_a_finding_marks_only_its_own_count_of_gpus_and_waiting_marks_none():
    on_two = replace(STABLE, gpus=2)
    found = [(STABLE, "input-bound"), (on_two, "memory-growth")]
    (sheet,) = result_of(STABLE, on_two, findings=found).plot().axes
    assert words(sheet)[:4] == ["sound on 1", "stable", "sound on 2", "stable, but at risk"]


def test_reads_memory_and_times_share_their_scales():
    (sheet,) = result_of(PLAIN, STABLE).plot().axes
    plain, (reads, memory, times) = sheet.child_axes[1:4], sheet.child_axes[5:]
    assert (reads.get_title(), megabytes(reads)) == ("Read from source: 5 MB", [0, 5, 5, 5])
    assert (memory.get_title(), megabytes(memory)[0]) == ("Process memory: 400 MB", 300)
    assert times.get_title() == "Last epoch: 2.00 s, 25% idle"
    heights = [[abs(bar.get_height()) for bar in bars] for bars in times.containers]
    assert heights == [[4, 2, 2], [1, 0.5, 0.5]]
    assert [each.get_ylim() for each in plain] == [p.get_ylim() for p in (reads, memory, times)]


def test_what_is_unknown_is_not_drawn():
    result = copy.deepcopy(result_of(STABLE))
    result.rows[0].curve["source_bytes_read"] = [None] * 4
    result.device["step_ms"] = 0
    _, reads, _, times = result.plot().axes[0].child_axes
    assert (reads.get_title(), len(reads.lines)) == ("Read from source: unknown", 0)
    assert (times.get_title(), len(times.containers)) == ("Last epoch: 2.00 s", 1)


def test_a_stored_result_is_drawn_and_labelled_as_emulated():
    picture = formats.contents(STORED.page(), "svg").decode()
    for text in ("What each cache did on emulated GPUs", "Cache size: 134 kB", "never completed"):
        assert f">{text}<" in picture


@pytest.mark.parametrize("width", [drawing.NARROW, drawing.WIDE])
def test_no_words_overprint_with_many_rows_and_long_names(width):
    name = "a_long_module_name.py:build_training_dataset:path=/mnt/scratch/caches/{}:buffer=10000"
    kinds = [PLAIN, STABLE, GROWING, CUT_SHORT, LOCKED] * 3
    rows = [replace(each, pipeline=name.format(n), gpus=1 + n % 2) for n, each in enumerate(kinds)]
    result = result_of(*rows, findings=[(each, "frozen-augmentation") for each in rows])
    (chart,) = result.page().charts()
    figure = Figure(figsize=(width, 1))
    sheet = figure.add_axes((0, 0, 1, 1))
    figure.set_figheight(chart.draw(sheet))
    renderer = FigureCanvasAgg(figure).get_renderer()
    parts = [each.get_tightbbox(renderer) for each in (*sheet.texts, *sheet.child_axes)]
    assert len(sheet.child_axes) == 4 * 12
    assert [pair for pair in combinations(parts, 2) if pair[0].overlaps(pair[1])] == []
    assert all(figure.bbox.contains(*corner) for part in parts for corner in part.corners())


def test_a_lone_row_is_not_squeezed_by_the_title():
    figure = result_of(CUT_SHORT).plot()
    figure.draw_without_rendering()
    (sheet,) = figure.axes
    assert sheet.bbox.height / figure.dpi >= max(sheet.get_ylim())
