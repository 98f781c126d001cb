"""`feedbench cache` as users run it, and the reasoning behind its verdicts."""

import json
import shutil

import cache_builders
import pytest
import warm
from PIL import Image
from small import AMPLE_S, slim
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cache import growth
from feedbench.cache.store import Store
from feedbench.cli import app

EXPECTED = {
    "healthy": ("ok", "stable", set()),
    "after-repeat": ("ok", "growing", {"cache-growing"}),
    "cut-short": ("ok", "never-completed", {"cache-incomplete"}),
    "augment-before": ("different", "stable", {"frozen-augmentation"}),
    "shuffle-before": ("different", "stable", {"frozen-order"}),
    "stale": ("different", "stable", {"cache-stale"}),
    "locked": ("failed", None, {"cache-locked"}),
    "sorted-memory": ("ok", "stable", {"memory-growth"}),
    "datasets": ("ok", None, set()),
    "datasets_memory": ("ok", "stable", set()),
    "datasets_disk": ("ok", "stable", set()),
}
QUICK = {"step_ms": 1, "epochs": 3, "tile": False, "budget_s": AMPLE_S}


@pytest.fixture(scope="module", autouse=True)
def tensorflow_for_own_builders_too(warm_python):
    with warm.servers(unnamed="tensorflow"):
        yield


def cache(*arguments):
    return CliRunner().invoke(app, ["cache", *map(str, arguments)])


def codes(result, pipeline):
    return {each.code for each in result.findings if each.pipeline == pipeline} - {"input-bound"}


@pytest.fixture(scope="module")
def run(clips, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache-run")
    names = list(EXPECTED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEEDBENCH_HOME", str(folder))
        ran = cache(
            *("--scenario", ",".join(names[:-3]), "--pipelines", ",".join(names[-3:])),
            *("--data", clips, "--batch-size", 2, "--step-ms", 2, "--keep", "--budget", AMPLE_S),
            *("--json", folder / "result.json", "--plot", folder / "curves.png"),
        )
    assert ran.exit_code == 1, ran.output
    result = fb.Result.load(folder / "result.json")
    return ran, result, {row.pipeline: row for row in result.rows}, folder


@pytest.mark.parametrize("name", EXPECTED)
def test_each_scenario_gives_its_finding_and_no_other(run, name):
    _, result, rows, _ = run
    row = rows[name]
    assert (row.status, row.cache and row.cache["verdict"], codes(result, name)) == EXPECTED[name]


def test_the_disk_cache_is_flat_at_the_size_of_its_files(run):
    _, result, rows, folder = run
    (entry,) = Store(folder / "caches").entries()
    on_disk = sum(file.stat().st_size for file in entry.folder.glob("cache.*"))
    assert rows["datasets_disk"].cache_bytes_by_epoch == [on_disk] * 4
    assert result.prediction["disk_bytes"] == pytest.approx(on_disk, rel=0.02)
    assert rows["datasets_memory"].cache_bytes_by_epoch == [result.prediction["memory_bytes"]] * 4
    assert not list((folder / "scratch").iterdir())


def test_reads_from_the_source_stop_once_a_cache_is_full(run, clips):
    source = sum(file.stat().st_size for file in clips.rglob("*.wav"))
    reads = {n: [each["source_bytes_read"] for each in row.by_epoch] for n, row in run[2].items()}
    assert reads["datasets_disk"] == reads["datasets_memory"] == [source, 0, 0, 0]
    assert reads["stale"] == [0] * 4
    assert 3.9 * source <= sum(reads["datasets"]) <= 5 * source


def test_the_report_and_the_plot(run):
    ran, result, rows, folder = run
    assert ran.stdout == str(result) and ran.stdout.startswith("EMULATED GPUs")
    assert max(len(line) for line in ran.stdout.splitlines() if "/" not in line) <= 100
    text = " ".join(ran.stdout.split())
    for words in ("filled once and stable", "growing by", "never completed", "the writer is dead"):
        assert words in text
    figure = result.plot()  # whose height follows its rows
    assert Image.open(folder / "curves.png").size == (1000, figure.canvas.get_width_height()[1])
    curve = rows["after-repeat"].curve
    assert (curve["epoch"][0], curve["epoch"][-1]) == (0, 4) and len(curve["epoch"]) > 5
    (sheet,) = figure.axes
    assert len(sheet.child_axes) == 4 * (len(EXPECTED) - 1)
    said = {each.get_text() for each in sheet.texts}
    assert {f"finding: {code}" for _, _, found in EXPECTED.values() for code in found} <= said
    assert "growth written memory" in text


def test_a_users_own_cache_is_measured_as_found_and_never_changed(digits, tmp_path):
    data = shutil.copytree(digits, tmp_path / "data")
    work = fb.workload("fcn5", data, batch_size=8)
    (caches := tmp_path / "caches").mkdir()
    list(cache_builders.build(work, 0, 1, False, 0, 1, caches / "sound"))
    work.source.array[:] = work.source.array[::-1]
    list(cache_builders.build(work, 0, 1, False, 0, 1, caches / "old"))
    before = {file: file.read_bytes() for file in caches.iterdir()}

    names = [f"{cache_builders.__file__}:build:path={caches / n}" for n in ("new", "sound", "old")]
    result = fb.cache_growth(slim(fb.workload("fcn5", data, 8)), names, **QUICK)
    assert [row.cache["started"] for row in result.rows] == ["empty", "found", "found"]
    assert [codes(result, name) for name in names] == [set(), set(), {"cache-stale"}]
    assert result.rows[0].cache_bytes_by_epoch == result.rows[1].cache_bytes_by_epoch
    assert {file: file.read_bytes() for file in caches.iterdir()} == before


@pytest.fixture(scope="module")
def own_builders(digits, tmp_path_factory):
    names = [
        "rebuilt_each_epoch:memory=false",
        "rebuilt_each_epoch:memory=true",
        "repeated_into_a_large_buffer",
        f"build:path={tmp_path_factory.mktemp('caches') / 'no-such-folder' / 'one'}",
    ]
    work = slim(fb.workload("fcn5", digits, 8))
    result = fb.cache_growth(
        work, [f"{cache_builders.__file__}:{n}" for n in names], gpus=2, **QUICK
    )
    return result, result.rows[len(names) :]


def test_a_dataset_that_is_rebuilt_each_epoch_has_one_cache(own_builders):
    on_disk, in_memory = own_builders[1][:2]
    assert (on_disk.cache["verdict"], in_memory.cache["verdict"]) == ("stable", "never-completed")
    for row in (on_disk, in_memory):
        assert row.cache_bytes_by_epoch == pytest.approx([203 * 784 * 4] * 3, rel=0.03)


def test_a_repeat_is_seen_even_if_a_buffer_draws_it_all_in_at_once(own_builders):
    assert codes(own_builders[0], own_builders[1][2].pipeline) == {"cache-growing"}


def test_replicas_that_share_a_path_are_told_so(own_builders):
    result, row = own_builders[0], own_builders[1][3]
    (finding,) = [f for f in result.findings if (f.pipeline, f.gpus) == (row.pipeline, 2)]
    assert "each replica and each iterator a path of its own" in finding.fix
    assert "no-such-folder does not exist" in row.notes[-1]


def test_other_workloads_and_replicas(photos):
    work = slim(fb.workload("alexnet", photos, batch_size=2))
    result = fb.cache_growth(work, ["dataloader", "datasets_disk"], gpus=2, **QUICK)
    loader, disk = result.rows[2:]
    assert (loader.cache, loader.gpus, disk.cache["verdict"]) == (None, 2, "stable")
    assert disk.cache_bytes_by_epoch[-1] == pytest.approx(24 * 256 * 256 * 3, rel=0.01)
    assert (
        sum(epoch["source_bytes_read"] for epoch in loader.by_epoch)
        > 2 * disk.cache["source_bytes"]
    )


def test_inspect_explains_a_kept_cache(run, tmp_path):
    (entry,) = Store(run[3] / "caches").entries()
    ran = cache("inspect", entry.folder, "--json", tmp_path / "out.json")
    stored = json.loads((tmp_path / "out.json").read_text())
    assert (ran.exit_code, stored["state"], stored["elements"]) == (0, "complete", 51)
    assert "complete" in ran.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--scenario", "after_repeat"], "Did you mean 'after-repeat'?"),
        (["--scenario", "sorted-memory", "--workload", "fcn5"], "Use --workload speech"),
        (["--epochs", "1"], "at least 2, not 1"),
        (["--plot", "curves.txt"], ".png, .svg or .pdf"),
        (["--plot", "no/such/curves.png"], "Cannot write"),
        (["list", "--directory", "no/such"], "a folder that exists"),
    ],
)
def test_bad_usage_names_the_cause(arguments, message):
    ran = cache(*arguments)
    assert ran.exit_code == 2
    assert message in ran.stderr


@pytest.mark.parametrize(
    ("cached", "epochs"),
    [
        ([16, 7, 7, 7], 3),
        ([16.1, 7, 7, 7], 4),
        ([9, 7, 7, 7], 2),
        ([25, 7, 7, 7], 6),
        ([11, 9.8, 9.8, 9.8], None),
        ([12, 10.2, 9.4, 10.1], None),
        ([12, 11, 11, 11], None),
    ],
)
def test_payback_is_the_first_epoch_by_which_the_cache_is_ahead(cached, epochs):
    assert growth.payback([cached], [[10, 10, 10, 10]])[0] == epochs


@pytest.mark.parametrize(
    ("written", "fills", "held", "verdict"),
    [
        ([90, 100], [1, 1], 100, "stable"),
        ([100, 200], [1, 1], 200, "growing"),
        ([100, 200], [1, 2], 100, "never-completed"),
        ([1000, 1100, 1200], [1, 1, 1], 1200, "growing"),
        ([100, 200, 300], [1, 2, 3], 300, "growing"),
    ],
)
def test_verdicts(written, fills, held, verdict):
    ends = [
        growth.CacheReading(0, 0, held, 0, 0, *each, 0) for each in zip(fills, written, strict=True)
    ]
    assert growth.verdict(ends) == verdict
