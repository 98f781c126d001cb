"""The findings about caches, from what was read of them and never from how they were built.

To add a finding, write a function from a CacheContext to the findings, and list it in RULES.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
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
_DAMAGED = "Delete its files to have it rebuilt."
_TOO_LARGE = "Cache on disk instead, as datasets_disk does."
_RISING = (
    "Do not judge it by its first minutes. Size it from samples of every length, as the prediction "
    "here does, and cache on disk if it will not fit."
)


@dataclass(frozen=True)
class NamedCaches:
    """What is at the paths that a builder gave to `Dataset.cache`."""

    caches: Sequence[Inspection] = ()
    shared: Sequence[Path] = ()  # named by more than one replica
    missing_folders: Sequence[Path] = ()
    newer_files: Mapping[str, list[str]] = field(default_factory=dict)  # of the source, by prefix


@dataclass(frozen=True)
class CacheContext:
    """All that a rule may know about one row's cache."""

    row: Row
    named: NamedCaches
    prediction: Mapping[str, Any]  # as in the Result
    rise: tuple[float, float] | None  # see Meter.rise
    is_wrong_as_found: bool  # whether its data differs, but only from a cache that it found

    @property
    def verdict(self) -> str | None:
        return self.row.cache["verdict"] if self.row.cache else None


def locked(context: CacheContext) -> Iterator[Finding]:
    """Finds a lock that keeps the row from writing its cache."""
    row, caches = context.row, context.named.caches
    if locks := [lock for each in caches if each.state != "complete" for lock in each.locks]:
        lock = locks[0]
        evidence = f"{lock.path} blocks its cache, and the writer is {lock.writer}: {lock.reason}"
        yield about_row(row, "cache-locked", evidence, _LOCKED[lock.writer])
    elif failed_on_a_lock(row):
        yield about_row(row, "cache-locked", "two of its iterators wrote one cache", _SHARED_PATH)


def shared_path(context: CacheContext) -> Iterator[Finding]:
    """Finds replicas whose data is wrong because they name one cache."""
    if (shared := context.named.shared) and context.row.status == "different":
        evidence = f"its replicas all name {shared[0]}, so one was served another's samples"
        yield about_row(context.row, "cache-stale", evidence, _SHARED_PATH)


def growing(context: CacheContext) -> Iterator[Finding]:
    """Finds a cache that is written to in every epoch."""
    row = context.row
    if not row.cache or context.verdict != growth.GROWING:
        return
    last, epochs = row.by_epoch[-1], len(row.by_epoch)
    evidence = f"{size_text(last['written_bytes'])} more was written to it in epoch {epochs}"
    if not last["written_bytes"]:
        evidence = f"{row.cache['elements']:,} elements were written to it, several epochs' worth"
    elif "disk" in row.cache["kind"] and not last["cache_growth_bytes"]:
        evidence += ", which its files do not show yet, since the writer buffers megabytes"
    yield about_row(row, "cache-growing", evidence, _GROWING)


def never_completed(context: CacheContext) -> Iterator[Finding]:
    """Finds a cache that is begun again and again."""
    row, epochs = context.row, len(context.row.by_epoch)
    if row.cache and context.verdict == growth.NEVER_COMPLETED:
        written = size_text(row.by_epoch[-1]["written_bytes"])
        evidence = (
            f"it started to fill {plural(row.cache['fills'], 'time')} in {epochs} epochs and was "
            f"never finished; epoch {epochs} wrote {written} to it"
        )
        yield about_row(row, "cache-incomplete", evidence, _INCOMPLETE)


def memory_growth(context: CacheContext) -> Iterator[Finding]:
    """Finds a memory cache that will outgrow the memory, or what its first minutes suggest."""
    row, prediction = context.row, context.prediction
    if not row.cache or context.verdict != growth.STABLE or "memory" not in row.cache["kind"]:
        return
    # From this row's own cache, which may hold more for each sample than feedbench's does.
    overheads = prediction["memory_needed_bytes"] / prediction["memory_bytes"]
    needed, free = overheads * row.cache["whole_source_bytes"], prediction["free_memory_bytes"]
    against = f"the whole source needs about {size_text(needed)}, and {size_text(free)} is free"
    if rise := context.rise:
        evidence = (
            f"its samples grow as it fills, from about {size_text(rise[0])} in the first half to "
            f"{size_text(rise[1])} in the second, so half way through it holds only "
            f"{rise[0] / sum(rise):.0%} of its final size; {against}"
        )
        yield about_row(row, "memory-growth", evidence, _RISING)
    elif needed > free:
        yield about_row(row, "memory-growth", against, _TOO_LARGE)


def stale_or_damaged(context: CacheContext) -> Iterator[Finding]:
    """Finds a finished cache on disk that is damaged, gives wrong data, or predates its source."""
    row = context.row
    for cache in context.named.caches:
        at = f"at {cache.prefix}"
        if cache.state == "damaged":
            evidence = f"the cache {at} is damaged: {cache.problem}"
            yield about_row(row, "cache-incomplete", evidence, _DAMAGED)
        elif cache.state == "complete" and context.is_wrong_as_found:
            evidence = f"its data is right from an empty cache, and wrong from the one {at}"
            yield about_row(row, "cache-stale", evidence, _STALE)
        elif cache.state == "complete" and (changed := context.named.newer_files[cache.prefix]):
            evidence = (
                f"{plural(len(changed), 'source file')}, such as {changed[0]}, changed after the "
                f"cache {at} was written"
            )
            yield about_row(row, "cache-stale", evidence, _STALE)


RULES: list[Callable[[CacheContext], Iterable[Finding]]] = [
    locked,
    shared_path,
    growing,
    never_completed,
    memory_growth,
    stale_or_damaged,
]


def findings(context: CacheContext) -> list[Finding]:
    """Returns the first finding of each code in one row, since its replicas' faults are alike."""
    first: dict[str, Finding] = {}
    for finding in (each for rule in RULES for each in rule(context)):
        first.setdefault(finding.code, finding)
    return list(first.values())


def failed_on_a_lock(row: Row) -> bool:
    return any("concurrent caching iterator" in reason for reason in row.reasons)
