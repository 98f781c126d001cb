"""Real crashes, hangs and signals, in real processes."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from faults import PATIENCE_S, comparing, is_alive, new_site, wait_until
from outputs import row_of
from small import BUILDERS, SLIM_FCN5, slim

import feedbench as fb

CAUSES = {
    "raises": "ValueError: the shard [0] is gone (faulty_builders.py, line",
    "segfaults": "killed by SIGSEGV",
    "exits": "exited early with status 0",
    "kills_its_fork_server": "killed by SIGKILL",
    "is_killed_on_rank_1": "killed by SIGKILL",
}


@pytest.fixture(scope="module")
def faulted(digits, warm_servers):
    names = [f"{BUILDERS}:{name}" for name in (*CAUSES, "correct")]
    work = slim(fb.workload("fcn5", digits, 8))
    return fb.compare(work, names, gpus=2, step_ms=1, repeats=1, timeout_s=PATIENCE_S)


@pytest.mark.parametrize(("name", "cause"), CAUSES.items())
def test_a_fault_fails_its_row_with_the_cause(faulted, name, cause):
    row = row_of(faulted, name, gpus=2)
    assert (row.status, row.samples_per_s) == ("failed", None)
    assert cause in row.reasons[0]


def test_the_other_rows_are_kept(faulted):
    kept = [("correct", 1), ("correct", 2), ("is_killed_on_rank_1", 1)]
    assert [row_of(faulted, *each).status for each in kept] == ["ok"] * 3
    assert "the shard [0] is gone" in str(faulted)


def test_a_hang_fails_its_row_and_the_log_shows_where(digits, tmp_path_factory):
    # With no framework, whose start on a busy host could outlast so short a timeout.
    with new_site(tmp_path_factory) as site:
        assert site.run([*comparing(digits, ":hangs", ":correct"), "--timeout", 5]) == 1
        result = fb.Result.load(site.folder / "out.json")
    assert [row.status for row in result.rows] == ["failed", "ok", "ok"]
    assert result.rows[0].samples_per_s is None
    assert "it hung, with no progress for 5 s" in result.rows[0].reasons[0]
    assert "in hangs" in Path(result.run["log"]).read_text()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL], ids=lambda n: n.name)
def test_a_signal_keeps_finished_rows_and_leaves_nothing_behind(number, digits, tmp_path):
    command = subprocess.Popen(
        [
            *(sys.executable, "-m", "feedbench", "compare", "--data", digits, "--gpus", "2"),
            *("--workload", SLIM_FCN5, "--epochs", "1"),
            *("--batch-size", "8", "--step-ms", "1", "--json", tmp_path / "out.json"),
            *("--pipelines", f"{BUILDERS}:stalls_with_resources:marker={tmp_path / 'stalled'}"),
        ],
        env=os.environ | {"FEEDBENCH_HOME": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        wait_until(lambda: len(list(tmp_path.glob("stalled*"))) == 2 or command.poll() is not None)
        family = psutil.Process(command.pid).children(recursive=True)
        addresses = {
            connection.laddr.ip
            for process in family
            for connection in process.net_connections("inet")
        }
        mapped = {Path(region.path) for process in family for region in process.memory_maps()}
        shared = mapped & set(Path("/dev/shm").iterdir())
        assert shared
    finally:
        os.killpg(command.pid, number)  # as a terminal does
        output = command.communicate(timeout=PATIENCE_S)[0]

    # The replicas were joined by torch.distributed, on loopback alone.
    assert addresses and addresses <= {"127.0.0.1", "::1"}
    if number == signal.SIGINT:
        assert command.returncode == 130
        assert "Traceback" not in output
        assert not list((tmp_path / "scratch").iterdir())
        saved = tmp_path / "out.json"
    else:
        wait_until(lambda: not any(map(is_alive, family)))
        (saved,) = tmp_path.glob("runs/*/result.json")
    assert not any(map(is_alive, family))
    of_workers = [file for each in family for file in Path("/dev/shm").glob(f"torch_{each.pid}_*")]
    assert not [file for file in (*shared, *of_workers) if file.exists()]
    statuses = [(row["gpus"], row["status"]) for row in json.loads(saved.read_text())["rows"]]
    assert statuses == [(1, "ok"), (1, "ok"), (2, "skipped"), (2, "skipped")]


def test_a_budget_ends_a_run_that_would_outlast_it(digits):
    work = fb.workload("fcn5", digits, 8)
    result = fb.compare(work, [f"{BUILDERS}:hangs"], budget_s=2, timeout_s=600)
    assert result.rows[0].status == "skipped"
    assert "time budget of 2 s ran out" in result.rows[0].reasons[0]
