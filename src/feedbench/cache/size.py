"""Predicts how large a workload's cache will be, and checks that there is room for it."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from feedbench.data import screening
from feedbench.data.encoded import EncodedSource
from feedbench.data.pixels import PixelSource
from feedbench.data.stored import spread_rows
from feedbench.errors import FeedbenchError
from feedbench.machine import memory
from feedbench.units import size_text
from feedbench.workloads import recipe
from feedbench.workloads.workload import Workload, prefetched, resized, taken

SAMPLED, _LOADED, _FETCHED, _PIECES = 1024, 64, 128, 8
_ID_BYTES = 8
# What tf.data adds for each tensor: an entry in the index, or the object around it.
_ON_DISK_BYTES, _IN_MEMORY_BYTES = 26, 150
# Cached tensors lie between the gaps that decoding leaves in the heap. About 1.22 was measured.
_FRAGMENTATION = 1.25


@dataclass(frozen=True)
class Prediction:
    samples: int
    sampled: int
    source_bytes: int
    disk_bytes: int
    memory_bytes: int  # of the samples themselves
    memory_needed_bytes: int  # by the process that holds them


def predict(work: Workload) -> Prediction:
    """Returns the sizes of a cache of the whole source, from at most SAMPLED headers."""
    rows = spread_rows(len(work), _LOADED if work.source.kind == "own" else SAMPLED)
    few = taken(work, rows)
    needs_headers = work.skips_bad or None in recipe.shape_after(work.recipe.before_cache)
    if needs_headers and work.source.is_slow_at_random:
        few = prefetched(resized(work, min(len(work), _FETCHED), _PIECES))
    if work.skips_bad and not few.source.is_gathered:
        few = replace(few, source=screening.without_bad(few.source))
    scale, numbers = len(work) / len(few), 1 if few.lengths is None else 2  # the id, and a length
    payload = _cached_bytes(few) + len(few) * numbers * _ID_BYTES
    tensors = 0 if few.source.is_gathered else len(few) * (numbers + 1)  # or blocks
    sizes = (
        few.source.stored_bytes(),
        payload + tensors * _ON_DISK_BYTES,
        payload,
        memory_needed(payload, tensors),
    )
    return Prediction(len(work), len(few), *(round(size * scale) for size in sizes))


def _cached_bytes(work: Workload) -> int:
    source, operations = work.source, work.recipe.before_cache
    if source.is_gathered and not operations:
        return source.stored_bytes()
    if source.kind == "own":
        return sum(source.sample(row).nbytes for row in range(len(source)))
    shape, count = recipe.shape_after(operations), len(work)
    if work.lengths is not None:
        count = int(work.lengths.sum())
    elif None in shape and isinstance(source, EncodedSource):
        count = sum(header.height * header.width for header in source.headers())
    elif None in shape and isinstance(source, PixelSource):
        count *= math.prod(source.size)
    return int(count * math.prod(filter(None, shape)) * recipe.dtype_after(operations).itemsize)


def memory_needed(payload: Any, tensors: Any) -> Any:
    return _FRAGMENTATION * payload + tensors * _IN_MEMORY_BYTES


def require_memory(needed: float, way_on: str) -> None:
    if needed > (room := memory.room()).free:
        raise FeedbenchError(
            f"A memory cache would need about {size_text(needed)}, and {size_text(room.free)} is "
            f"free of this {room.limited_by}'s {size_text(room.limit)}. {way_on}"
        )


def require_disk(needed: float, folder: Path, settings: str = "`directory`") -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise FeedbenchError(
            f"A disk cache would need about {size_text(needed)}, and {size_text(free)} is free in "
            f"{folder}. Free some space, as `feedbench cache clear` does, or set {settings}."
        )
