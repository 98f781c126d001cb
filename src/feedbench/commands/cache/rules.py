"""Findings about caches, from what was read of them and never from how they were built."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from feedbench.cache import growth
from feedbench.cache.inspection import Inspection
from feedbench.commands.compare.result import Row
from feedbench.commands.compare.rules import about_row
from feedbench.report.finding import Finding
from feedbench.units import plural, size_text

_GROWING = (
    "A cache is finished only when its input ends. Call repeat() after cache(), and make the "
    "cache once, outside the loop over epochs."
)
_INCOMPLETE = (
    "tf.data throws a cache away unless its end is read. Put take() before cache(), and let each "
    "epoch run out instead of stopping it with steps_per_epoch or break."
)
_STALE = (
    "A finished cache is served to any dataset that names its path. Delete its files, and use "
    "feedbench.cached, which rebuilds a cache when the data or the operations change."
)
_LOCKED = {
    "dead": "Delete the lock and the partial files, which `feedbench cache inspect` lists.",
    "alive": "Wait for that writer, or give each run and each replica a path of its own.",
    "unknown": "If no run is writing it on any host, delete the lock and the partial files.",
}
_SHARED_PATH = "Give each replica and each iterator a path of its own, or use feedbench.cached."
_TOO_LARGE = "Cache on disk instead, as datasets_disk does."
_RISING = (
    "Do not judge it by its first minutes. Size it from samples of every length, as the prediction "
    "here does, and cache on disk if it will not fit."
)


def of_growth(
    row: Row, rise: tuple[float, float] | None, prediction: Mapping[str, Any]
) -> list[Finding]:
    assert row.cache is not None
    last, epochs = row.by_epoch[-1], len(row.by_epoch)
    if row.cache["verdict"] == growth.GROWING:
        evidence = f"{size_text(last['written_bytes'])} more was written to it in epoch {epochs}"
        if not last["written_bytes"]:
            evidence = (
                f"{row.cache['elements']:,} elements were written to it, several epochs' worth"
            )
        elif "disk" in row.cache["kind"] and not last["cache_growth_bytes"]:
            evidence += ", which its files do not show yet, since the writer buffers megabytes"
        return [about_row(row, "cache-growing", evidence, _GROWING)]
    if row.cache["verdict"] == growth.NEVER_COMPLETED:
        evidence = (
            f"it started to fill {plural(row.cache['fills'], 'time')} in {epochs} epochs and was "
            f"never finished; epoch {epochs} wrote {size_text(last['written_bytes'])} to it"
        )
        return [about_row(row, "cache-incomplete", evidence, _INCOMPLETE)]
    if "memory" not in row.cache["kind"]:
        return []
    # From this row's own cache, which may hold more for each sample than feedbench's does.
    overheads = prediction["memory_needed_bytes"] / prediction["memory_bytes"]
    needed, free = overheads * row.cache["whole_source_bytes"], prediction["free_memory_bytes"]
    against = f"the whole source needs about {size_text(needed)}, and {size_text(free)} is free"
    if rise:
        evidence = (
            f"its samples grow as it fills, from about {size_text(rise[0])} in the first half to "
            f"{size_text(rise[1])} in the second, so half way through it holds only "
            f"{rise[0] / sum(rise):.0%} of its final size; {against}"
        )
        return [about_row(row, "memory-growth", evidence, _RISING)]
    return [about_row(row, "memory-growth", against, _TOO_LARGE)] if needed > free else []


def of_locks(row: Row, found: Sequence[Inspection]) -> list[Finding]:
    for each in found:
        for lock in each.locks if each.state != "complete" else []:
            evidence = (
                f"{lock.path} blocks its cache, and the writer is {lock.writer}: {lock.reason}"
            )
            return [about_row(row, "cache-locked", evidence, _LOCKED[lock.writer])]
    if failed_on_a_lock(row):
        return [
            about_row(row, "cache-locked", "two of its iterators wrote one cache", _SHARED_PATH)
        ]
    return []


def of_shared_paths(row: Row, shared: Sequence[Path]) -> list[Finding]:
    if not shared or row.status != "different":
        return []
    evidence = f"its replicas all name {shared[0]}, so one was served another's samples"
    return [about_row(row, "cache-stale", evidence, _SHARED_PATH)]


def failed_on_a_lock(row: Row) -> bool:
    return any("concurrent caching iterator" in reason for reason in row.reasons)


def of_staleness(
    row: Row, found: Inspection, wrong: str | None, changed: Sequence[str]
) -> list[Finding]:
    """`wrong` is how the row differed, if it does not when its cache starts empty."""
    if found.state == "damaged":
        evidence = f"the cache at {found.prefix} is damaged: {found.problem}"
        return [
            about_row(row, "cache-incomplete", evidence, "Delete its files to have it rebuilt.")
        ]
    if wrong:
        evidence = (
            f"its data is right from an empty cache, and wrong from the one at {found.prefix}"
        )
    elif changed:
        evidence = (
            f"{plural(len(changed), 'source file')}, such as {changed[0]}, changed after the cache "
            f"at {found.prefix} was written"
        )
    else:
        return []
    return [about_row(row, "cache-stale", evidence, _STALE)]
