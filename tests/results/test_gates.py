"""`--max-idle`, and what a typed command leaves for its report."""

import subprocess
import sys

import pytest
import warm
from paths import RESULTS
from profiling import profiled, script
from typer.testing import CliRunner

import feedbench as fb
from feedbench.cli import app
from feedbench.commands.compare.result import Row
from feedbench.probe.loader import Loader
from feedbench.report.result import BaseResult
from feedbench.results import gates

WAITING = """
    import time, torch

    class Slow(torch.utils.data.Dataset):
        def __len__(self): return 30
        def __getitem__(self, index): return time.sleep(0.02) or index

    for batch in torch.utils.data.DataLoader(Slow()):
        time.sleep(0.002)
"""


@pytest.mark.usefixtures("warm_python")
@pytest.mark.parametrize(("step_ms", "limit", "status"), [("0.001", "1%", 1), ("20", "0.99", 0)])
def test_compare_exits_1_past_the_limit_and_still_saves(digits, tmp_path, step_ms, limit, status):
    words = ["compare", "--data", str(digits), "--batch-size", "8", "--pipelines", "fast"]
    words += ["--repeats", "1", "--epochs", "1", "--step-ms", step_ms, "--max-idle", limit]
    words += ["--json", str(tmp_path / "result.json")]
    ran = subprocess.run([*warm.FEEDBENCH, *words], capture_output=True, text=True)
    assert ran.returncode == status, ran.stderr
    assert f"{'failed' if status else 'passed'}: emulated idle time is" in ran.stderr
    result = fb.Result.load(tmp_path / "result.json")
    assert result.command_line == ["feedbench", *words]
    row = result.rows[0]
    idle_ms = sum(map(sum, row.timeline["devices"][0].values()))
    assert idle_ms / sum(row.timeline["ms"]) == pytest.approx(row.idle_fraction, abs=0.01)


@pytest.mark.parametrize("options", [["--max-idle", "5"], ["--max-idle", "5%", "--step-ms", "0"]])
def test_a_limit_that_means_nothing_is_refused_before_the_run(options):
    ran = CliRunner().invoke(app, ["compare", *options])
    assert (ran.exit_code, "--max-idle" in ran.stderr) == (2, True)


def test_a_row_with_no_figure_fails_the_gate_unless_its_framework_is_absent():
    result = fb.Result.load(RESULTS / "schema-1.json")
    result.rows = [row for row in result.rows if row.repeats]
    result.rows.append(Row("dali", 1, "torch", "skipped", ["DALI is not installed."]))
    text, has_tripped = gates.of_rows(result, 0.99)
    assert (has_tripped, text.endswith("not judged: dali.")) == (False, True)
    result.rows[-1].reasons = ["the time budget of 5 s ran out first"]
    assert gates.of_rows(result, 0.99).has_tripped


def test_profile_exits_1_past_the_limit(tmp_path):
    command = sys.executable, script(tmp_path, WAITING)
    ran, saved = profiled(tmp_path, *command, options=["--max-idle", "10%"])
    assert (ran.returncode, saved["exit_status"]) == (1, 0)
    assert "--max-idle 10% failed: input wait is" in ran.stderr
    (rank,) = saved["ranks"]
    assert sum(rank["timeline"]["ms"]) == pytest.approx(1000 * rank["loop_s"], rel=1e-3)
    assert sum(rank["timeline"]["input_wait_ms"]) == pytest.approx(
        1000 * rank["seconds"]["input_wait"], rel=1e-3
    )


@pytest.mark.parametrize(("code", "status"), [("pass", 1), ("raise SystemExit(7)", 7)])
def test_a_script_with_no_loop_fails_the_gate_and_its_own_failure_comes_first(
    code, status, tmp_path
):
    ran, _ = profiled(tmp_path, sys.executable, "-c", code, options=["--max-idle", "50%"])
    assert (ran.returncode, "was not measured" in ran.stderr) == (status, True)


def test_a_gpu_that_works_while_its_host_waits_passes():
    result = BaseResult.load(RESULTS / "schema-1-profile.json")
    (rank,) = result.ranks
    rank["is_conclusive"] = True
    assert [gates.of_profile(result, limit).has_tripped for limit in (0.1, 0.3)] == [True, False]
    rank["device"] = {"idle_fraction": 0.4, "loop_idle_fraction": 0.02}  # the rest is overhead
    assert gates.of_profile(result, 0.1).text.endswith("passed: GPU idle time is at most 2.0%.")
    rank["device"] = {"idle_fraction": 0.02, "loop_idle_fraction": 0.15}  # the wait came later
    assert gates.of_profile(result, 0.1).has_tripped


def test_every_training_of_a_sweep_is_judged_and_an_unsure_one_fails():
    result = BaseResult.load(RESULTS / "schema-1-profile.json")
    first = result.ranks[0] | {"is_conclusive": True}
    result.ranks = [first, first | {"input_wait_fraction": 0.01}]
    assert "21.2% for rank 0, process 1" in gates.of_profile(result, 0.1).text
    result.ranks[1]["is_conclusive"] = False
    assert "not measured in full for rank 0, process 2" in gates.of_profile(result, 0.5).text


def test_the_probe_keeps_few_totals_evenly_spread_however_long_the_run():
    loader = Loader(0, "DataLoader", None)
    for _ in range(10_000):
        loader.times.steps += 1
        loader.keep_totals()
    steps = [each[0] for each in loader.record()["totals"]]
    assert steps == list(range(128, 10_000, 128))
