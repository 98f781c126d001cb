"""What is left on other systems. None is run here: their missing facilities are removed."""

import json
import tarfile

import h5py
import numpy as np
import pytest
from other_systems import like_macos, like_windows
from paths import RESULTS
from trace_files import training, write

import feedbench as fb
from feedbench import machine

STORED = RESULTS / "schema-1.json"
BRIEF = ["--device", "emulated", "--step-ms", "1", "--batch-size", "2", "--json", "result.json"]


def saved(ran, folder):
    assert ran.returncode == 0, ran.stdout + ran.stderr
    return json.loads((folder / "result.json").read_text())


def said(text):
    return " ".join(text.split())


def test_linux_lacks_nothing():
    assert machine.describe()["lacks"] == []


def test_a_cache_run_says_what_it_cannot_count_without_linux(clips, tmp_path):
    cache = ["cache", "--pipelines", "fast_cached", "--data", clips, "--epochs", "2"]
    result = saved(ran := like_macos(tmp_path, *cache, *BRIEF), tmp_path)
    assert result["machine"]["lacks"] == ["pss", "disk_reads", "file_reads"]
    (row,) = result["rows"]
    assert (row["status"], row["disk_read_bytes"]) == ("ok", None)
    assert row["peak_memory_bytes"] > 0 and row["cache_bytes_by_epoch"][0] > 0
    assert [epoch["source_bytes_read"] for epoch in row["by_epoch"]] == [None, None]
    assert "memory is RSS" in said(ran.stdout)
    assert "reads of the source's files are not counted" in said(ran.stdout)

    as_comparison = fb.Result.load(tmp_path / "result.json")
    as_comparison.command = "compare"
    assert "reads from disk are not counted" in said(str(as_comparison))


def test_cold_is_refused_where_nothing_can_be_evicted(digits, tmp_path):
    ran = like_macos(tmp_path, "compare", "--data", digits, "--cold")
    assert (ran.returncode, "Drop --cold" in ran.stderr) == (2, True)


def test_profile_runs_a_script_without_proc(tmp_path):
    ran = like_macos(tmp_path, "profile", "--", "sh", "-c", "echo trained; exit 3")
    assert (ran.returncode, ran.stdout) == (3, "trained\n")
    assert "Profile of sh" in ran.stderr


@pytest.mark.parametrize(
    "command", ["compare", "profile", "tune", "ceiling", "cache", "cache list"]
)
def test_a_command_that_needs_fork_names_wsl(command, tmp_path):
    ran = like_windows(tmp_path, *command.split())
    assert (ran.returncode, ran.stderr.count("\n"), "WSL" in ran.stderr) == (2, 1, True)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["compare", "--help"], "--pipelines"),
        (["trace", "trace.json"], "idle 25.0%"),
        (["report", STORED, "--format", "csv"], "feed_dict"),
        (["diff", STORED, STORED], "feed_dict"),
    ],
    ids=["help", "trace", "report", "diff"],
)
def test_results_and_traces_are_read_without_fork(arguments, expected, tmp_path):
    write(tmp_path / "trace.json", training([0, 50, 50]))
    ran = like_windows(tmp_path, *arguments)
    assert (ran.returncode, ran.stderr, expected in said(ran.stdout)) == (0, "", True)


@pytest.mark.parametrize("name", ["clips", "rows.h5", "rows.npy", "shard.tar"])
def test_data_is_read_without_unix(name, clips, photos, tmp_path):
    rows = np.zeros((9, 80, 80), np.uint8)
    np.save(tmp_path / "rows.npy", rows)
    with h5py.File(tmp_path / "rows.h5", "w") as file:
        file["x"] = rows
    with tarfile.open(tmp_path / "shard.tar", "w") as shard:
        for photo in photos.glob("class 0/*.jpg"):
            shard.add(photo, photo.name)
    path = clips if name == "clips" else name
    found = saved(like_windows(tmp_path, "data", "info", path, "--json", "result.json"), tmp_path)
    assert (found["samples"], found["unreadable"]) == (51 if name == "clips" else 9, [])
