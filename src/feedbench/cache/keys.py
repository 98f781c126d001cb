"""A key is a digest of everything that decides what a cache holds."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from feedbench.data.source import Array, ArraySource
from feedbench.errors import FeedbenchError
from feedbench.workloads.workload import Workload

# Raise it when a lowering or the cached elements change, so that old samples are not served.
_CONTENTS_VERSION = 1


def of_shard(work: Workload, shard: Array, layout: object) -> str:
    """`layout` is whatever else decides how the shard is cut into elements."""
    source = work.source
    if isinstance(source, ArraySource):
        data = [repr(source.array.shape), np.ascontiguousarray(source.array).data]
    else:
        data = [digest(file_states(source.paths[row] for row in shard))]
    recipe = repr((_CONTENTS_VERSION, work.recipe.before_cache, layout))
    return digest([recipe, shard.astype("<i8").tobytes(), *data])


def digest(parts: Iterable[object]) -> str:
    whole = hashlib.sha256()
    for part in parts:
        raw = part if isinstance(part, bytes | memoryview) else os.fsencode(str(part))
        whole.update(hashlib.sha256(raw).digest())
    return whole.hexdigest()


def file_states(paths: Iterable[str]) -> Iterator[str]:
    """The change time gives away an edit that kept the size and the modification time."""
    for path in paths:
        state = stat(path)
        yield f"{path} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"


def stat(path: str) -> os.stat_result:
    try:
        return Path(path).stat()
    except OSError as error:
        raise FeedbenchError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
