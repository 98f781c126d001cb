import io
from pathlib import Path

import pytest
from rich.console import Console

import feedbench as fb
from feedbench.report import terminal
from feedbench.report.conclusion import conclude
from feedbench.report.result import Row

SCHEMA_1 = Path(__file__).with_name("results") / "schema-1.json"
EMULATED = {4: {"kind": "emulated", "step_ms": 10}}


def row(name, rates, idle, framework="torch"):
    return Row(
        name,
        gpus=4,
        framework=framework,
        status="ok",
        samples_per_s=sum(rates) / len(rates),
        idle_fraction=idle,
        slowest_input_wait_fraction=idle,
        mixing=1.0,
        repeats=[{"samples_per_s": rate} for rate in rates],
    )


def test_the_conclusion_names_ties_and_the_slowest():
    rows = [
        row("slow", [50, 51, 49], 0.5),
        row("a", [97, 99, 95], 0.03),
        row("b", [96, 98, 94], 0.04),
        row("synthetic", [200, 200, 200], 0),
    ]
    assert conclude(rows, EMULATED) == (
        "This host can feed 4 emulated GPUs at a 10 ms step, best with a or b (a tie), at 3.0% "
        "idle. With slow, idle time is 50.0%."
    )


def test_the_conclusion_says_when_nothing_keeps_up():
    assert conclude([row("a", [90], 0.1)], EMULATED).startswith("No pipeline that ran lets this")


def test_idle_time_that_is_not_for_input_is_not_called_fed():
    busy_host = row("a", [60], 0.4)
    busy_host.slowest_input_wait_fraction = 0.01
    assert "40.0% idle. Little of that is a wait for input" in conclude([busy_host], EMULATED)


def test_real_devices_are_ranked_within_each_framework():
    rows = [row("a", [10], 0.1), row("b", [5], 0.5), row("c", [90], 0.1, "tensorflow")]
    assert "In PyTorch on 4 GPUs, the fastest is a," in conclude(rows, {4: {"kind": "cuda"}})


def test_the_conclusion_names_the_rows_that_did_not_run():
    unrun = Row("b", 4, "torch", "skipped")
    assert conclude([row("a", [90], 0.1), unrun], EMULATED).endswith("b, which did not run.")


@pytest.mark.parametrize("width", [80, 100])
def test_long_names_and_large_figures_fit_without_losing_a_digit(width):
    result = fb.Result.load(SCHEMA_1)
    first = result.rows[0]
    first.pipeline, first.status = "some/path/input.py:[bold]" + ":setting=1" * 8, "different"
    first.samples_per_s, first.samples_per_s_stdev = 12_345_678, 3e6
    first.step_p50_ms, first.step_p99_ms, first.peak_memory_bytes = 12_345, 23_456, 123_456e6
    text = io.StringIO()
    terminal.show(result, Console(file=text, width=width))
    assert max(map(len, text.getvalue().splitlines())) <= width
    for figure in ("12,345,678", "23,456", "123,456", "different", "input.py:[b"):
        assert figure in text.getvalue()
