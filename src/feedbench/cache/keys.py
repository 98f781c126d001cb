"""A key is a digest of everything that decides what a cache holds."""

import hashlib
import io
import os
import pickle
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedbench.data.own import OwnSource
from feedbench.data.pixels import PixelSource
from feedbench.data.portable import place_in_file
from feedbench.data.source import Array, ArraySource, FileSource, RecordSource, Source
from feedbench.data.stored import Rows, StoredRows
from feedbench.errors import FeedbenchError
from feedbench.workloads.workload import Workload

# Raise it when a lowering or the cached elements change, so that old samples are not served.
_CONTENTS_VERSION = 1


def of_shard(work: Workload, shard: Array, layout: object) -> str:
    """`layout` is whatever else decides how the shard is cut into elements."""
    recipe = repr((_CONTENTS_VERSION, work.recipe.before_cache, layout))
    return digest([recipe, shard.astype("<i8").tobytes(), *_of_data(work.source, shard)])


def _of_data(source: Source, shard: Array) -> list[object]:
    match source:
        case FileSource():
            return [digest(file_states(source.paths[row] for row in shard))]
        case RecordSource():
            return [*file_states(source.shards), source.spans[shard].astype("<i8").tobytes()]
        case ArraySource():
            return _of_rows(source.array)
        case PixelSource():
            return [source.black, source.full_scale, *_of_rows(source.array)]
    assert isinstance(source, OwnSource)  # whose recipe has a name for its code
    numbers, samples = source.numbers[shard].astype("<i8").tobytes(), source.samples
    if source.is_plain and isinstance(samples.shared, np.ndarray):  # which the user may edit
        place = place_in_file(samples.shared)
        contents = _mapped_states([place[0]]) if place else _of_rows(samples.shared)
    else:
        contents = samples.contents() if source.is_plain else []
    return [numbers, *contents, *file_states(source.files())]


def _of_rows(rows: Rows) -> list[object]:
    if isinstance(rows, StoredRows):
        pickler = pickle.Pickler(which := io.BytesIO(), protocol=4)
        pickler.fast = True  # with no memo, equal rows pickle alike
        pickler.dump(rows)
        return [*_mapped_states(rows.files), which.getvalue()]
    if rows.dtype == object:
        return [digest(rows)]
    # The same bytes would be other numbers in another dtype.
    kind = [] if rows.dtype == np.uint8 else [rows.dtype]
    return [repr(rows.shape), np.ascontiguousarray(rows).data, *kind]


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


def _mapped_states(paths: list[str]) -> list[object]:
    """A write through a mapping changes a file's times only if that page was on disk already."""
    for path in paths:
        with suppress(OSError), Path(path).open("rb") as file:
            os.fsync(file)
    return list(file_states(paths))


def stat(path: str) -> os.stat_result:
    try:
        return Path(path).stat()
    except OSError as error:
        raise FeedbenchError(f"Cannot open {path}: {error.strerror}. Check the path.") from error
