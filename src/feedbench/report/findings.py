"""Findings: what is wrong with a row, the evidence, and the fix."""

import statistics
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from feedbench.analysis.problem import Problem
from feedbench.report.result import Finding, Row

INPUT_BOUND_FROM = 0.10
_AMPLIFIED_FROM = 4
# What a pipeline does: takes rows from memory, reads or tokenises rows, or decodes each sample.
Work = Literal["gathers", "prepares", "decodes"]
_FIXES = {
    "duplicate-samples": "Give each rank, and each worker in it, its own share of one order.",
    "frozen-order": "Seed the shuffle with the epoch, and shuffle after any cache.",
    "frozen-augmentation": "Take new draws for each epoch, and augment after any cache.",
}


def is_input_bound(row: Row) -> bool:
    return (row.slowest_input_wait_fraction or 0) >= INPUT_BOUND_FROM


def straggler(row: Row) -> list[Finding]:
    if not (found := row.straggler):
        return []
    others = [each for each in row.replicas if each["rank"] not in found["ranks"]]
    waited = statistics.fmean(each["replica_wait_fraction"] for each in others)
    evidence = (
        f"{straggling_ranks(row)} loads {found['times_slower']:.1f} times as slowly as the others, "
        f"which wait for replicas {waited:.0%} of the time"
    )
    fix = "Look at what differs there: its share of the data, its disk, its cores, other jobs."
    return [Finding("straggler", evidence, fix, row.pipeline, row.gpus)]


def straggling_ranks(row: Row) -> str:
    assert row.straggler is not None
    slow = [row.replicas[rank] for rank in row.straggler["ranks"]]
    names = [f"{each['rank']} ({each['host']})" if each["host"] else each["rank"] for each in slow]
    return f"{'each of ranks' if names[1:] else 'rank'} {', '.join(map(str, names))}"


def input_bound(row: Row, stock_name: str | None, work: Work) -> list[Finding]:
    """What a straggler costs has its own finding and another fix."""
    straggling = row.straggler["lost_fraction"] if row.straggler else 0
    if (row.slowest_input_wait_fraction or 0) - straggling < INPUT_BOUND_FROM:
        return []
    evidence = f"steps waited for input {row.slowest_input_wait_fraction:.0%} of the time"
    fix = _input_fix(row, stock_name, work)
    return [Finding("input-bound", evidence, fix, row.pipeline, row.gpus)]


def read_amplification(row: Row, details: Mapping[str, Any]) -> list[Finding]:
    """`details` are the reader's, of an HDF5 array."""
    times = details.get("read_amplification") or 1
    if times < _AMPLIFIED_FROM or not is_input_bound(row) or any(row.cache_bytes_by_epoch):
        return []
    evidence = f"one shuffled sample makes HDF5 unpack {times:,.0f} times its size"
    fix = "Store the array with one sample a chunk, or with no compression."
    return [Finding("read-amplification", evidence, fix, row.pipeline, row.gpus)]


def _input_fix(row: Row, stock_name: str | None, work: Work) -> str:
    if stock_name is None:
        return "Make batches ahead of the step, in threads or workers, or do less for each."
    if row.settings.get("prefetch") == 0:
        return "Make batches while the step runs: feed_dict:prefetch=2, queue or datasets."
    if row.settings.get("workers") == 0 and work != "gathers":
        return "Make batches while the step runs: raise `workers` to the cores of one replica."
    cached = any(row.cache_bytes_by_epoch)
    if work == "gathers" or (work == "prepares" and cached):
        return "Rows cost little, so this is each step's hand-over; a longer step dilutes it."
    if work == "prepares":
        return "Read and prepare rows once, as datasets_memory does. What is left is the hand-over."
    if cached:
        return "Even decoded samples cost too much here: give each GPU more cores."
    return "Decode once, as fast_cached and datasets_memory do, or give each GPU more cores."


def from_problems(row: Row, problems: Iterable[Problem]) -> list[Finding]:
    return [
        Finding(problem.code, problem.text, _FIXES[problem.code], row.pipeline, row.gpus)
        for problem in problems
        if problem.code
    ]


def sentence(clause: str) -> str:
    """A name keeps its case."""
    is_word = clause.partition(" ")[0].isalpha()
    return f"{clause[:1].upper() if is_word else clause[:1]}{clause[1:].rstrip('.')}."
