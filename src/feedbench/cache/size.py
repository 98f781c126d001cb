"""How large a workload's cache will be, and whether there is room for it."""

import math
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.cache import keys
from feedbench.data.source import Array, ArraySource, FileSource, Source
from feedbench.errors import FeedbenchError, size_text
from feedbench.machine import memory
from feedbench.workloads import recipe
from feedbench.workloads.workload import Workload

SAMPLED = 1024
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
    """For the whole source, from the headers of at most SAMPLED files."""
    rows = spread_rows(len(work), SAMPLED)
    few, scale = replace(work, source=work.source.take(rows)), len(work) / len(rows)
    operations = work.recipe.before_cache
    if isinstance(few.source, ArraySource):
        payload, tensors = few.source.array.nbytes + len(rows) * _ID_BYTES, 0  # held in blocks
    else:
        numbers = 1 if few.lengths is None else 2  # the id, and a clip's length
        frames = len(rows) if few.lengths is None else int(few.lengths.sum())
        values = frames * math.prod(filter(None, recipe.shape_after(operations)))
        payload = values * recipe.dtype_after(operations).itemsize + len(rows) * numbers * _ID_BYTES
        tensors = len(rows) * (numbers + 1)
    sizes = (
        source_bytes(few.source),
        payload + tensors * _ON_DISK_BYTES,
        payload,
        memory_needed(payload, tensors),
    )
    return Prediction(len(work), len(rows), *(round(size * scale) for size in sizes))


def memory_needed(payload: Any, tensors: Any) -> Any:
    return _FRAGMENTATION * payload + tensors * _IN_MEMORY_BYTES


def spread_rows(count: int, most: int) -> Array:
    """One at random from each equal stretch, so that neither sorting nor a cycle can mislead."""
    edges = np.arange(min(count, most) + 1) * count // min(count, most)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def source_bytes(source: Source) -> int:
    if isinstance(source, FileSource):
        return sum(keys.stat(path).st_size for path in source.paths)
    return source.array.nbytes


def require_memory(needed: float, way_on: str) -> None:
    if needed > (room := memory.room()).free:
        raise FeedbenchError(
            f"A memory cache would need about {size_text(needed)}, and {size_text(room.free)} is "
            f"free of this {room.limited_by}'s {size_text(room.limit)}. {way_on}"
        )


def require_disk(needed: float, folder: Path) -> None:
    if needed > (free := shutil.disk_usage(folder).free):
        raise FeedbenchError(
            f"A disk cache would need about {size_text(needed)}, and {size_text(free)} is free in "
            f"{folder}. Free some space, as `feedbench cache clear` does, or set `directory`."
        )
