"""Adds to a Result what it says of the data, and of how each row's pipeline read and cached it."""

import math
import shutil
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from feedbench.cache import size
from feedbench.cache.store import Store
from feedbench.commands.compare.candidate import Candidate, Repeat
from feedbench.commands.compare.checks.ids import MIXING_FLOOR
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import CANNOT_WIN, Row
from feedbench.commands.compare.rows import streams
from feedbench.commands.compare.rules import Work
from feedbench.commands.compare.screen import Screen
from feedbench.data import kernel
from feedbench.data.encoded import EncodedSource
from feedbench.data.source import Source
from feedbench.machine import memory
from feedbench.pipelines import _callbacks
from feedbench.pipelines._specs import STOCK, PipelineSpec
from feedbench.pipelines._streaming.settings import Streaming
from feedbench.units import plural, size_text
from feedbench.workloads.workload import Workload, only_gathers

_MOST_LISTED = 1000
# A result is made again after every repeat.
_stored_bytes: WeakKeyDictionary[Source, int] = WeakKeyDictionary()
_predicted_bytes: WeakKeyDictionary[Workload, int] = WeakKeyDictionary()


def weigh_caches(request: Request, candidates: Sequence[Candidate], hosts: Sequence[str]) -> None:
    """Tells each stock pipeline that has a cache whether that could hold the whole source."""
    kinds = ("memory", "disk") if only_gathers(request.work) else ("memory", "disk", "mapped")
    whole = cache(lambda: size.predict(replace(request.work, skips_bad=True)))
    share = request.replicas_here(hosts) / request.gpus[-1]
    for each in candidates:
        if each.spec and each.spec.stock and each.spec.stock.cache in kinds:
            each.cache_fits, each.cache_note = _fits(each.spec, whole(), share, request.cold)


def _fits(spec: PipelineSpec, whole: size.Prediction, share: float, cold: bool) -> tuple[bool, str]:
    needed, free, where = share * whole.memory_needed_bytes, memory.room().free, "memory"
    if STOCK[spec.name].cache == "mapped":
        share = 1  # every sample comes to every host in time
        if (held := budget_bytes(spec.settings) / whole.memory_bytes) < 1:
            return False, (
                f"{CANNOT_WIN}its budget holds only {held:.0%} of the whole source, and more of "
                "the part that was timed"
            )
    if STOCK[spec.name].cache != "memory":
        needed, in_memory, where = share * whole.disk_bytes, free, "disk"
        free = shutil.disk_usage(Store.at(spec.settings.get("directory")).root).free
        if in_memory < needed <= free and not cold:
            return True, (
                f"the whole source's cache would be about {size_text(needed)}, too large for the "
                "page cache that served this one. Use --cold to read it from disk"
            )
    if needed <= free:
        return True, ""
    return False, (
        f"{CANNOT_WIN}the whole source's cache would need about {size_text(needed)} of {where}, "
        f"and {size_text(free)} is free"
    )


def described(work: Workload, screen: Screen, sized: Iterable[Workload]) -> dict[str, Any]:
    """Returns a Result's `workload`. `sized` are the parts or tilings of it that were run."""
    source, skipped = work.source, [*work.source.found.bad, *screen.bad.values()]
    decoder = "libjpeg-turbo" if kernel.obstacle else "kernel"
    facts = {
        "name": work.name,
        "data": source.origin,
        "format": source.found.format or None,
        "generated": source.generated,
        "remote": source.is_remote,
        "in_blocks": source.blocks is not None,
        "samples": len(work),
        "classes": source.classes,
        "input_shape": list(work.model.input_shape),
        "batch_size": work.batch_size,
        "seed": work.seed,
        "jpeg_decoder": decoder if source.kind == "image" else None,
        "notes": [*source.found.notes, *(kernel.notes() if source.kind == "image" else ())],
        "skipped_samples": len(skipped),
        "skipped_of_checked": screen.checked if screen.bad and screen.checked < len(work) else None,
        "skipped": [bad._asdict() for bad in skipped[:_MOST_LISTED]],
    }
    if part := max(sized, key=len, default=None):
        facts["stored_bytes"] = stored_bytes(part.source) * len(work) // len(part)
        is_held = isinstance(getattr(part.source, "array", None), np.ndarray)
        facts["held_in_memory"] = is_held if is_held or facts["stored_bytes"] else None
    return facts


def kind_of_work(work: Workload) -> Work:
    if not work.source.is_gathered:
        return "fetches" if work.source.is_remote else "decodes"
    return "gathers" if only_gathers(work) else "prepares"


def describe_pipeline(
    row: Row, candidate: Candidate, request: Request, work: Workload | None
) -> None:
    """Adds a pipeline's settings, its reads and any notes on how it ran to its row."""
    spec, checked = candidate.spec, candidate.checked
    assert spec is not None
    resolved = spec.resolved_settings(request.work_on(row.gpus), row.gpus)
    settings = vars(resolved) if resolved else spec.settings
    row.settings = {
        k: v if isinstance(v, int | float | str | None) else str(v)
        for k, v in settings.items()
        if v is not None or k not in Streaming._fields
    }
    if checked:
        row.worst_sample_error = finite(checked.worst_error)
        row.cached, row.prefetches = checked.has_cache, checked.prefetches
    if not row.repeats:
        return
    if spec.stock and (note := spec.stock.decoder_note(request.work)):
        row.notes.append(note)
    if work:
        _add_reads(row, candidate.runs[row.gpus].repeats, work)
        row.notes += streams.notes(row, request.work, work)
        if spec.stock and spec.stock.cache == "mapped":
            _add_reach_of_fast_cache(row, work)
        if spec.stock and spec.stock.reader:
            _add_work_in_python(row, spec.stock.reader, work)
    if spec.stock and spec.settings.get("address"):
        row.notes.append("its workers run elsewhere, on cores and memory that are not counted")
    if row.prefetches and row.settings.get("workers") == 0:
        row.notes.append("its rows are in memory, so the loop reads it ahead with no workers")
    suits_operators = request.work.source.kind not in ("text", "own")
    has_operators = spec.stock and spec.stock.has_gpu_operators and suits_operators
    if has_operators and request.device.kind != "cuda":
        row.notes.append("CPU operators; with a GPU, most of its work would run there")
    in_tensorflow_on_cuda = row.framework == "tensorflow" and request.device.kind == "cuda"
    if in_tensorflow_on_cuda and request.work.model.reads_sequences:
        row.notes.append(
            "its CTC loss runs on the CPU, which is idle time in the synthetic row too"
        )
    waits = candidate.runs[row.gpus].repeats[0].idle_method == "host" or (
        checked and checked.uses_session
    )
    if waits and request.device.in_flight > 1:
        row.notes.append("its loop cannot run ahead, so one step was in flight")
    if row.status == "ok" and row.mixing is not None and row.mixing < MIXING_FLOOR:
        shown = min(row.mixing, MIXING_FLOOR - 0.01)  # or it could be rounded up to the floor
        row.notes.append(f"{CANNOT_WIN}its order mixes at {shown:.2f}, under {MIXING_FLOOR}")
    if row.status == "ok" and not candidate.losses:
        row.notes.append("its loss was not checked, since the model's framework is not installed")


def finite(value: float) -> float | None:
    return value if math.isfinite(value) else None


def _add_reads(row: Row, repeats: Sequence[Repeat], work: Workload) -> None:
    if counted := [each.disk_read_bytes for each in repeats if each.disk_read_bytes is not None]:
        row.disk_read_bytes = round(statistics.fmean(counted))
        if stored := stored_bytes(work.source) * statistics.fmean(r.timed_epochs for r in repeats):
            row.disk_read_share = row.disk_read_bytes / stored


def _add_reach_of_fast_cache(row: Row, work: Workload) -> None:
    budget = budget_bytes(row.settings)
    if only_gathers(work):
        row.notes.append("its rows are in memory already, so it keeps no cache")
    elif budget < math.inf and (held := budget / predicted_bytes(work)) < 1:
        row.notes.append(f"its budget holds {held:.0%} of these samples, and the rest are decoded")


def _add_work_in_python(row: Row, reader: str, work: Workload) -> None:
    row.calls_python_to = _callbacks.in_python(work, reader, row.settings.get("requests"))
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


def budget_bytes(settings: Mapping[str, Any]) -> float:
    """Returns the most that a pipeline's settings let its cache hold."""
    return 1e6 * float(settings.get("budget_mb") or math.inf)


def predicted_bytes(work: Workload) -> int:
    """Returns the bytes of the samples in feedbench's cache of a workload."""
    if work not in _predicted_bytes:
        _predicted_bytes[work] = size.predict(work).memory_bytes
    return _predicted_bytes[work]


def stored_bytes(source: Source) -> int:
    if source not in _stored_bytes:
        _stored_bytes[source] = source.stored_bytes()
    return _stored_bytes[source]
