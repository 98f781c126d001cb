"""Finds what is on disk at a tf.data cache's prefix, whoever wrote it. Nothing is changed."""

import contextlib
import math
import os
import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from feedbench.cache import bundle
from feedbench.cache.entry import Entry, MappedEntry
from feedbench.cache.ownership import FolderListing, OwnedFile, locate
from feedbench.cache.writers import Liveness, find_writer
from feedbench.errors import FeedbenchError
from feedbench.report.result import BaseResult

State = Literal["complete", "damaged", "incomplete", "absent"]

_ATTEMPTS = 5
_LOCK_CONTENT = re.compile(rb"Created at: (\d{1,11})\s*")


@dataclass(frozen=True)
class Component:
    """One tensor of an element, over all elements. Shapes are ranked by their number of values."""

    dtype: str
    smallest_shape: list[int]
    largest_shape: list[int]
    bytes: int


@dataclass(frozen=True)
class CacheFile:
    path: str
    bytes: int


@dataclass(frozen=True)
class Lock:
    path: str
    created: float  # seconds since the epoch
    writer: Liveness
    pid: int | None  # of a live writer, where this process may see it
    reason: str


@dataclass(kw_only=True)
class Inspection(BaseResult):
    prefix: str
    state: State
    problem: str | None
    elements: int | None  # None without a readable index
    components: list[Component]
    bytes: int  # of all the prefix's files, with leftovers, locks and a live writer's files
    shards: int
    files: list[CacheFile]  # the index and the data that it names
    leftovers: list[CacheFile]  # what no reader uses; empty while a writer is alive
    locks: list[Lock]
    modified: float | None  # of the index, in seconds since the epoch
    command: str = "cache inspect"


def inspect_cache(prefix: str | os.PathLike[str]) -> Inspection:
    """Returns the state and contents of a tf.data cache, and who is writing it.

    `prefix` is the path given to `dataset.cache`, one of the cache's files, or its folder.
    """
    try:
        folder, name = locate(os.fspath(prefix))
        if isinstance(Entry.found_at(folder), MappedEntry):
            raise FeedbenchError(
                f"{folder} is fast_cached's cache, not tf.data's. `feedbench cache list` shows it."
            )
        for _ in range(_ATTEMPTS):
            files = FolderListing(folder).files_of(name)
            with contextlib.suppress(FileNotFoundError):
                found = _inspect(folder, name, files)
                # A writer that finishes while we look can seem dead, and its cache damaged.
                condemned = found.state == "damaged" or any(k.writer == "dead" for k in found.locks)
                if not condemned or files == FolderListing(folder).files_of(name):
                    return found
    except OSError as error:
        raise FeedbenchError(
            f"Cannot read {error.filename or prefix}: {error.strerror}. "
            "Check the path and its permissions."
        ) from error
    raise FeedbenchError(f"The files of {prefix} keep changing. Try again when its writer is done.")


def _inspect(folder: Path, name: str, files: list[OwnedFile]) -> Inspection:
    index = next((file for file in files if file.path.name == f"{name}.index"), None)
    found = Inspection(
        prefix=f"{str(folder).removesuffix('/')}/{name}",
        state="incomplete" if files else "absent",
        problem=None if index else _obstacle(folder, name, files),
        elements=None,
        components=[],
        bytes=sum(file.size for file in files),
        shards=len({file.shard for file in files} - {None}),
        files=[],
        leftovers=[],
        locks=[],
        modified=index.modified if index else None,
    )
    if index:
        _add_contents(found, index, files)
        found.state = "damaged" if found.problem else "complete"
    used = {file.path for file in found.files}
    if not (unused := [file for file in files if str(file.path) not in used]):
        return found
    liveness, reason, pid = find_writer(files)
    for file in unused:
        if file.kind == "lockfile":
            found.locks.append(Lock(str(file.path), _created(file), liveness, pid, reason))
        elif liveness != "alive":
            found.leftovers.append(_described(file))
    if liveness == "alive":
        if index and found.elements is None:  # the index is written last, and in place
            found.state, found.problem = "incomplete", None
        elif not index and not found.locks:
            found.problem = f"There is no lock, but {reason}."
    return found


def _described(file: OwnedFile) -> CacheFile:
    return CacheFile(str(file.path), file.size)


def _obstacle(folder: Path, name: str, files: list[OwnedFile]) -> str | None:
    """Returns what, other than a lock, is amiss at a prefix without an index."""
    first_shard = folder / f"{name}_0.index"
    if not folder.is_dir():
        return f"There is no folder {folder}."
    if first_shard.exists() and all(file.shard != 0 for file in files):
        return (
            f"TensorFlow refuses to write a cache here while {first_shard.name} exists. That is "
            "another cache, or a checkpointed part of this one whose lock was deleted."
        )
    if any(file.shard is None and file.kind == "data" for file in files):
        return f"There is data, but no {name}.index to read it by."
    return None


def _add_contents(found: Inspection, index: OwnedFile, files: list[OwnedFile]) -> None:
    """Fills in what an index says, the files that go with it, and what is wrong with them."""
    data = {file.path: file for file in files if file.kind == "data" and file.shard is None}
    found.files.append(_described(index))
    try:
        found.shards = shards = bundle.shard_count(index.path)
        found.elements, found.components, shard_sizes = _tally(index.path)
    except bundle.DamagedIndexError as error:
        found.files += map(_described, data.values())
        found.shards, found.problem = len(data), f"Cannot read {index.path.name}: {error}."
        return
    except bundle.NotACacheError as error:
        raise FeedbenchError(
            f"{found.prefix} is a model checkpoint, not a tf.data cache: it holds a tensor named "
            f"{str(error)!r}. Name the path that was given to dataset.cache()."
        ) from error

    problems = []
    for shard, needed in sorted(shard_sizes.items()):
        path = Path(f"{found.prefix}.data-{shard:05}-of-{shards:05}")
        if (file := data.get(path)) is None:
            problems.append(f"{path.name} is missing.")
            continue
        found.files.append(_described(file))
        if file.size < needed:
            problems.append(f"{path.name} holds {file.size:,} of its {needed:,} bytes.")
    if problems:
        extent = f" In all, {len(problems):,} shards are missing or short." if problems[1:] else ""
        found.problem = problems[0] + extent
        last_shard_is_empty = len(shard_sizes) == shards - 1
        if last_shard_is_empty and Path(f"{found.prefix}.data-00000-of-{shards - 1:05}") in data:
            found.problem += (
                f" The data is there, but its names end in -of-{shards - 1:05}: TensorFlow "
                "miscounts the shards when the iterator is checkpointed after its last element. "
                f"Renaming them to end in -of-{shards:05} mends the cache."
            )


def _tally(index: Path) -> tuple[int, list[Component], Counter[int]]:
    """Returns the number of elements, their components, and the bytes that each shard needs."""
    elements, dtypes, sizes, shard_sizes = 0, {}, Counter[int](), Counter[int]()
    shapes: defaultdict[int, set[tuple[int, ...]]] = defaultdict(set)
    for _, component, dtype, shape, shard, offset, size in bundle.tensors(index):
        elements += component == 0
        dtypes[component] = dtype
        shapes[component].add(shape)
        sizes[component] += size
        shard_sizes[shard] = max(shard_sizes[shard], offset + size)
    components = []
    for number, dtype in sorted(dtypes.items()):
        ranked = sorted(shapes[number], key=lambda shape: (math.prod(shape), shape))
        components.append(Component(dtype, list(ranked[0]), list(ranked[-1]), sizes[number]))
    return elements, components, shard_sizes


def _created(lock: OwnedFile) -> float:
    with contextlib.suppress(OSError):
        if lock.size < 100 and lock.path.is_file():
            stamp = _LOCK_CONTENT.fullmatch(lock.path.read_bytes())
            return float(stamp[1]) if stamp else lock.modified
    return lock.modified
