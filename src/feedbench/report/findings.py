"""Findings: what is wrong with a row, the evidence, and the fix."""

from collections.abc import Iterable

from feedbench.analysis.problem import Problem
from feedbench.report.result import Finding, Row

_INPUT_BOUND_FROM = 0.10
_FIXES = {
    "duplicate-samples": "Give each rank, and each worker in it, its own share of one order.",
    "frozen-order": "Seed the shuffle with the epoch, and shuffle after any cache.",
    "frozen-augmentation": "Take new draws for each epoch, and augment after any cache.",
}
_FOR_ANY_PIPELINE = "Make batches ahead of the step, in threads or workers, or do less for each."


def is_input_bound(row: Row) -> bool:
    return (row.slowest_input_wait_fraction or 0) >= _INPUT_BOUND_FROM


def input_bound(row: Row, fix: str | None) -> list[Finding]:
    if not is_input_bound(row):
        return []
    evidence = f"steps waited for input {row.slowest_input_wait_fraction:.0%} of the time"
    return [Finding("input-bound", evidence, fix or _FOR_ANY_PIPELINE, row.pipeline, row.gpus)]


def from_problems(row: Row, problems: Iterable[Problem]) -> list[Finding]:
    return [
        Finding(problem.code, problem.text, _FIXES[problem.code], row.pipeline, row.gpus)
        for problem in problems
        if problem.code
    ]
