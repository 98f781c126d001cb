"""Findings: what is wrong with a row, the evidence, and the fix."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal

from feedbench.commands.compare import standing
from feedbench.commands.compare.checks.problem import Problem
from feedbench.commands.compare.labels import label
from feedbench.commands.compare.result import Row
from feedbench.report.finding import Finding

_AMPLIFIED_FROM = 4
# What a pipeline does: takes rows from memory, reads or tokenises rows, or decodes each sample.
Work = Literal["gathers", "prepares", "decodes"]
_PREFETCHING = {
    "feed_dict": "as feed_dict:prefetch=2 and datasets do",
    "dataloader": "with workers",
}
_FIXES = {
    "duplicate-samples": "Give each rank, and each worker in it, its own share of one order.",
    "frozen-order": "Seed the shuffle with the epoch, and shuffle after any cache.",
    "frozen-augmentation": "Take new draws for each epoch, and augment after any cache.",
}


def about_row(row: Row, code: str, evidence: str, fix: str) -> Finding:
    return Finding(code, evidence.rstrip("."), fix, pipeline=row.pipeline, gpus=row.gpus)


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
    return [about_row(row, "straggler", evidence, fix)]


def straggling_ranks(row: Row) -> str:
    assert row.straggler is not None
    slow = [row.replicas[rank] for rank in row.straggler["ranks"]]
    names = [f"{each['rank']} ({each['host']})" if each["host"] else each["rank"] for each in slow]
    return f"{'each of ranks' if names[1:] else 'rank'} {', '.join(map(str, names))}"


def input_bound(row: Row, rows: Sequence[Row], work: Work) -> list[Finding]:
    """What a straggler costs has its own finding and another fix."""
    share = standing.kept_share(row)
    straggling = row.straggler["lost_fraction"] if row.straggler else 0
    if not row.input_bound or not standing.falls_short(share + straggling):
        return []
    evidence = f"it reaches {share:.0%} of the ceiling"
    return [about_row(row, "input-bound", evidence, _input_fix(row, rows, work))]


def read_amplification(row: Row, details: Mapping[str, Any]) -> list[Finding]:
    """`details` are the reader's, of an HDF5 array."""
    times = details.get("read_amplification") or 1
    if times < _AMPLIFIED_FROM or not row.input_bound or standing.is_cached(row):
        return []
    evidence = f"one shuffled sample makes HDF5 unpack {times:,.0f} times its size"
    fix = "Store the array with one sample a chunk, or with no compression."
    return [about_row(row, "read-amplification", evidence, fix)]


def _input_fix(row: Row, rows: Sequence[Row], work: Work) -> str:
    """A pipeline that kept up, or else a remedy that this run has not seen fail."""
    tried = [each for each in standing.rivals(row, rows) if standing.can_win(each)]
    if fed := [each for each in tried if not each.input_bound]:
        # The smallest change: no new cache, and the same framework.
        best = min(
            fed,
            key=lambda each: (
                standing.is_cached(each) > standing.is_cached(row),
                each.framework != row.framework,
            ),
        )
        name, share = label(best, rows), standing.kept_share(best)
        return f"Switch to {name}, which reaches {share:.0%} of the ceiling."
    if not any(each.prefetches for each in [row, *tried]):
        how = _PREFETCHING.get(row.pipeline.partition(":")[0], "in threads or workers")
        return f"Make batches during the step, {how}."
    cannot_cache = any(each.cache_fits_whole_source is False for each in rows)
    if work != "gathers" and not cannot_cache and not any(map(standing.is_cached, [row, *tried])):
        verb = "Decode" if work == "decodes" else "Prepare"
        return f"{verb} each sample once: try fast_cached or datasets_memory. Or add CPU cores."
    return "Give each GPU more CPU cores, or do less work for each batch."


def from_problems(row: Row, problems: Iterable[Problem]) -> list[Finding]:
    return [
        about_row(row, problem.code, problem.text, _FIXES[problem.code])
        for problem in problems
        if problem.code
    ]
