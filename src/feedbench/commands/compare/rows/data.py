"""What a Result says of the data, and of how each row read it."""

import math
import statistics
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from feedbench.cache import size
from feedbench.commands.compare.candidate import Repeat
from feedbench.commands.compare.result import Row
from feedbench.commands.compare.rules import Work
from feedbench.commands.compare.screen import Screen
from feedbench.data.source import EncodedSource, SampleSource, Source
from feedbench.pipelines import _callbacks
from feedbench.units import plural
from feedbench.workloads.workload import Workload, only_gathers

_MOST_LISTED = 1000
# A result is made again after every repeat.
_stored_bytes: WeakKeyDictionary[Source, int] = WeakKeyDictionary()


def described(work: Workload, screen: Screen, sized: Iterable[Workload]) -> dict[str, Any]:
    """`sized` are the parts or tilings of it that were run."""
    source, skipped = work.source, [*work.source.found.bad, *screen.bad.values()]
    facts = {
        "name": work.name,
        "data": source.origin,
        "format": source.found.format or None,
        "generated": source.generated,
        "samples": len(work),
        "classes": source.classes,
        "input_shape": list(work.model.input_shape),
        "batch_size": work.batch_size,
        "seed": work.seed,
        "notes": list(source.found.notes),
        "skipped_samples": len(skipped),
        "skipped_of_checked": screen.checked if screen.bad and screen.checked < len(work) else None,
        "skipped": [bad._asdict() for bad in skipped[:_MOST_LISTED]],
    }
    if part := max(sized, key=len, default=None):
        facts["stored_bytes"] = _size_of(part.source) * len(work) // len(part)
        is_held = isinstance(getattr(part.source, "array", None), np.ndarray)
        facts["held_in_memory"] = is_held if is_held or facts["stored_bytes"] else None
    return facts


def kind_of_work(work: Workload) -> Work:
    if isinstance(work.source, SampleSource):
        return "decodes"
    return "gathers" if only_gathers(work) else "prepares"


def add_reads(row: Row, repeats: Sequence[Repeat], work: Workload) -> None:
    if counted := [each.disk_read_bytes for each in repeats if each.disk_read_bytes is not None]:
        row.disk_read_bytes = round(statistics.fmean(counted))
        if stored := _size_of(work.source) * statistics.fmean(r.timed_epochs for r in repeats):
            row.disk_read_share = row.disk_read_bytes / stored


def add_reach_of_fast_cache(row: Row, work: Workload) -> None:
    budget = 1e6 * float(row.settings.get("budget_mb") or math.inf)
    if only_gathers(work):
        row.notes.append("its rows are in memory already, so it keeps no cache")
    elif budget < math.inf and (held := budget / _predicted_bytes(work)) < 1:
        row.notes.append(f"its budget holds {held:.0%} of these samples, and the rest are decoded")


def add_work_in_python(row: Row, reader: str, work: Workload) -> None:
    row.calls_python_to = _callbacks.in_python(work, reader)
    if row.calls_python_to:
        once = ", until its cache is full" if any(row.cache_bytes_by_epoch) else ""
        once = "" if _callbacks.follows_the_cache(work) else once
        row.notes.append(f"it calls back into Python to {row.calls_python_to}{once}")
    if isinstance(source := work.source, EncodedSource):
        odd = np.flatnonzero(source.needs_reference_decoder(reader))
        row.reference_decoded_files = len({source.sample(each) for each in odd.tolist()})
        if row.reference_decoded_files:
            files = plural(row.reference_decoded_files, "file")
            how = "the reference decoder, in Python"
            row.notes.append(f"{files} in unusual formats went through {how}")


@lru_cache(maxsize=8)
def _predicted_bytes(work: Workload) -> int:
    return size.predict(work).memory_bytes


def _size_of(source: Source) -> int:
    if source not in _stored_bytes:
        _stored_bytes[source] = size.source_bytes(source)
    return _stored_bytes[source]
