"""Full and read-only disks and a small /dev/shm, as real mounts in a private namespace."""

import json
import shutil
import sys
from pathlib import Path

import pytest
from faults import FEEDBENCH, comparing, new_site

import feedbench as fb
from feedbench.cache.store import Store

NO_ROOM = "No space left on device"
READER = """
import sys, numpy as np, feedbench as fb
builder, work = getattr(fb.pipelines, sys.argv[1]), fb.workload("speech", sys.argv[2], 2)
for folder in sys.argv[3:]:
    try:
        errors = [
            np.abs(np.asarray(batch["x"]) - work.reference(np.asarray(batch["id"]), 0)["x"]).mean()
            for batch in builder(work, directory=folder)
        ]
        print(folder, "gave", len(errors), "batches,", "right" if max(errors) < 0.01 else "wrong")
    except fb.FeedbenchError as error:
        print(folder, "raised", error)
"""


@pytest.fixture
def site(tmp_path_factory):
    with new_site(tmp_path_factory) as made, made.with_own_mounts():
        yield made


def test_a_home_that_fills_up_stops_the_run_and_keeps_its_rows(site, digits):
    site.small_disk(site.home, 4 << 20)
    assert site.run(comparing(digits, "fast", f":fills:folder={site.home}")) == 2
    assert f"{NO_ROOM} in {site.home}" in site.said() and "FEEDBENCH_HOME" in site.said()
    assert site.statuses(site.kept()) == ["ok", "skipped", "skipped"]
    assert site.statuses(site.folder / "out.json") == ["ok", "skipped", "skipped"]
    assert "samples/s" in site.said()


@pytest.mark.parametrize("command", ["compare", "tune --data {}"])  # before the run, and in it
def test_a_full_home_is_named(command, site, digits):
    site.small_disk(site.home, 4096, full=True)
    assert site.run([*command.format(digits).split(), "--step-ms", 1, "--batch-size", 2]) == 2
    assert NO_ROOM in site.said() and "FEEDBENCH_HOME" in site.said()
    assert "result.json" not in site.said()  # there is none


def test_a_full_cache_or_temporary_folder_costs_only_the_row_that_needs_it(site, clips):
    site.small_disk(site.folder / "cache", 4096)
    site.small_disk(site.temporary, 1 << 16)
    names = "fast", "fast_cached:directory=cache", ":needs_a_temporary_file"
    assert site.run(comparing(clips, *names)) == 1
    rows = json.loads((site.folder / "out.json").read_text())["rows"]
    assert [row["status"] for row in rows] == ["ok", "failed", "failed", "ok"]
    assert "A disk cache would need" in rows[1]["reasons"][0] and NO_ROOM in rows[2]["reasons"][0]
    assert not any(site.seen(site.folder / "cache").iterdir())


def test_a_full_disk_under_the_result_file_and_the_log_costs_no_result(site, digits):
    site.small_disk(disk := site.folder / "disk", 8192)
    (site.seen(disk) / "out.json").write_text(earlier := '{"schema": 1, "command": "compare"}')
    (site.seen(disk) / "filler").write_text("the other page")
    with Path("/dev/full").open("w") as full:
        assert site.run([*comparing(digits, "fast"), "--json", "disk/out.json"], stderr=full) == 2
    assert "samples/s" in site.said() and site.statuses(site.kept()) == ["ok", "ok"]
    assert sorted(path.name for path in site.seen(disk).iterdir()) == ["filler", "out.json"]
    assert (site.seen(disk) / "out.json").read_text() == earlier


def test_a_full_disk_under_the_output_is_named(site):
    with Path("/dev/full").open("w") as full:
        assert site.run(["cache", "list"], stdout=full) == 2
    assert NO_ROOM in site.said()


def test_profile_says_that_its_folder_filled_up(site):
    site.small_disk(site.temporary, 1 << 20)
    script = 'head -c 2000000 /dev/zero > "$TMPDIR/filler"; exit 7'
    assert site.run(["profile", "--", "sh", "-c", script]) == 7
    assert "is full. Free some space, or set TMPDIR" in site.said()
    assert "no record of the script could be read" in site.said()


def test_a_small_dev_shm_and_a_killed_worker_are_told_apart(site, photos):
    site.small_disk(shm := Path("/dev/shm"), 1 << 17)
    site.variables["TMPDIR"] = "/tmp"  # a worker's socket needs a short path
    words = comparing(photos, ":sends_tensors", ":loses_its_worker", "dataloader:workers=1")
    assert site.run([*words, "--batch-size", 4, "--timeout", 600], FEEDBENCH) == 1
    sent, killed, stock = json.loads((site.folder / "out.json").read_text())["rows"]
    assert sent["reasons"] == stock["reasons"]
    assert "shared memory in /dev/shm (131 kB)" in sent["reasons"][0]
    assert "DataLoader worker" in killed["reasons"][0]
    assert not any(site.seen(shm).iterdir())


def test_read_only_data_and_a_read_only_home_do_not_stop_a_run(site, clips):
    site.variables |= {"FEEDBENCH_HOME": None, "XDG_CACHE_HOME": None, "HOME": site.home}
    site.read_only(site.home)
    site.read_only(clips)
    assert (site.run(comparing(clips, "fast_cached")), site.statuses()) == (0, ["ok", "ok"])
    stand_in = site.temporary / "feedbench-home-0"  # in the namespace, anyone is root
    assert site.said().count(f"Read-only file system. Using {stand_in};") == 1
    assert any(stand_in.glob("runs/*/result.json"))

    stand_in.chmod(0o777)  # as if another user had made it first
    assert site.run(["cache", "list"]) == 2
    assert "Set FEEDBENCH_HOME to a writable folder" in site.said()


def test_a_read_only_home_that_was_named_is_an_error(site, digits):
    site.read_only(site.home)
    assert site.run(comparing(digits, "fast")) == 2
    assert "Read-only file system. Set FEEDBENCH_HOME" in site.said()


@pytest.mark.parametrize("builder", ["fast_cached", "datasets_disk"])
def test_a_read_only_cache_is_served_and_none_is_begun(builder, site, clips):
    work, caches = fb.workload("speech", clips, 2), site.folder / "caches"
    (caches / "empty" / "feedbench-caches").mkdir(parents=True)
    (caches / "filled").mkdir()
    for _ in getattr(fb.pipelines, builder)(work, directory=caches / "filled", epochs=3):
        pass
    shutil.copytree(caches / "filled", caches / "copied", copy_function=shutil.copy)
    site.read_only(caches)
    folders = ["caches/filled", "caches/copied", "caches/empty"]
    assert site.run([builder, clips, *folders], [sys.executable, "-c", READER]) == 0
    for folder in folders[:2]:
        assert f"{folder} gave {work.steps_per_epoch()} batches, right" in site.said()
    assert "caches/empty raised Cannot write a cache" in site.said()

    assert site.run(["cache", "list", "--directory", "caches/copied"]) == 0
    assert "1 cache" in site.said() and "in use" not in site.said()
    assert site.run(["cache", "clear", "--directory", "caches/copied"]) == 2
    assert "it is read-only" in site.said() and Store.at(caches / "copied").entries()
