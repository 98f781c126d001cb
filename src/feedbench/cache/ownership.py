"""Finds which files in a folder belong to which tf.data cache.

A writer of PREFIX locks PREFIX_0.lockfile and fills a temporary PREFIX_0.data-*.tempstate*. Each
checkpoint of its iterator finishes that shard as PREFIX_N.index and PREFIX_N.data-*, keeps the
lock, and moves on to the next N. At the end the shards become PREFIX.index and PREFIX.data-*.
So by its name alone, a finished shard cannot be told from a whole cache called PREFIX_N.
"""

import contextlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from feedbench.cache import bundle
from feedbench.cache.store import Store
from feedbench.errors import FeedbenchError, first_few

_FILE_NAME = re.compile(r"(.*)\.(index|lockfile|data(?=-))(-\d+-of-\d+)?(\.tempstate\d+)?", re.S)
_SHARD_STEM = re.compile(r"(.*)_(0|[1-9][0-9]*)", re.S)
_URL = re.compile(r"[a-z][a-z0-9+]*://", re.IGNORECASE)
_NAMES_SHOWN = 10


@dataclass(frozen=True)
class OwnedFile:
    path: Path
    kind: str  # index, data or lockfile
    temporary: bool
    shard: int | None  # a writer's N; None once the shards are merged
    size: int
    modified: float


class _Listed(NamedTuple):
    name: str
    stem: str
    kind: str
    temporary: bool

    @property
    def finished(self) -> bool:
        return self.kind != "lockfile" and not self.temporary


class FolderListing:
    """A folder's files, by cache. A cache's name is the end of its prefix, and may be empty."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._by_stem: dict[str, list[_Listed]] = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for name in sorted(file.name for file in path.iterdir()):
                if listed := _parse(name):
                    self._by_stem.setdefault(listed.stem, []).append(listed)

    def files_of(self, cache: str) -> list[OwnedFile]:
        files = []
        for stem, with_stem in self._by_stem.items():
            base, shard = _split_shard(stem)
            if cache not in (stem, base):
                continue
            for listed in with_stem:
                with contextlib.suppress(FileNotFoundError):  # a live writer renames its files
                    if self._owner(listed) == cache:
                        status = (path := self.path / listed.name).stat()
                        own_shard = None if stem == cache else shard
                        facts = listed.kind, listed.temporary, own_shard
                        files.append(OwnedFile(path, *facts, status.st_size, status.st_mtime))
        return sorted(files, key=lambda file: -1 if file.shard is None else file.shard)

    def cache_meant_by(self, name: str) -> str:
        """Returns a cache's name, given that, or the name of one of its files or shards."""
        if self.files_of(name):
            return name
        file = _parse(name) or next(iter(self._by_stem.get(name, [])), None)
        return self._owner(file) if file else name

    def caches(self) -> list[str]:
        """Returns the caches' names, or else a checkpoint's, for an error to say what it is."""
        names = {self._owner(file) for files in self._by_stem.values() for file in files}
        kinds = {name: self._bundle_kind(name) for name in sorted(names)}
        caches = [name for name, kind in kinds.items() if kind == "cache"]
        return caches or [name for name, kind in kinds.items() if kind == "model"][:1]

    def _owner(self, file: _Listed) -> str:
        base, shard = _split_shard(file.stem)
        if shard is None or (file.finished and not self._is_finished_shard(base, shard)):
            return file.stem
        return base

    def _bundle_kind(self, name: str) -> str | None:
        try:
            self._first_element(name)
        except bundle.NotACacheError:
            return "model"
        except (bundle.DamagedIndexError, OSError):
            if [file.path.name for file in self.files_of(name)] == [f"{name}.index"]:
                return None  # many programs write a file with this ending
        return "cache"

    def _first_element(self, stem: str) -> int | None:
        return next((each.element for each in bundle.tensors(self.path / f"{stem}.index")), None)

    def _is_finished_shard(self, base: str, shard: int) -> bool:
        """Returns whether BASE_N is a finished shard of BASE, and not a cache of its own.

        In doubt it is not: a cache's shards are offered for deletion, and other caches are not.
        """
        files = self._by_stem[stem := f"{base}_{shard}"]
        locked = any(file.kind == "lockfile" for file in files)
        finished = [file for file in files if file.finished]
        try:
            if not any(file.kind == "index" for file in finished):
                # Merging leaves behind the data file of a shard without elements.
                return locked or not any((self.path / f.name).stat().st_size for f in finished)
            first_element = self._first_element(stem)
        except (bundle.DamagedIndexError, bundle.NotACacheError, OSError):
            return False
        if first_element is None:
            return locked
        if shard > 0:
            return first_element > 0  # a whole cache counts its elements from 0
        has_second_shard = any(
            file.kind == "index" or not file.finished
            for file in self._by_stem.get(f"{base}_1", [])
            if self._owner(file) == base
        )
        # Beside a temporary file, the lock is that of a writer that never finished this shard.
        return has_second_shard or (locked and not any(file.temporary for file in files))


def locate(given: str) -> tuple[Path, str]:
    """Returns the folder and name of the cache meant by a prefix, a file of it, or its folder."""
    text = _local_path(given)
    path = Path(text).absolute()
    names_a_folder = text.rpartition("/")[2] in ("", ".", "..")
    if not names_a_folder and not path.is_dir():
        return path.parent, FolderListing(path.parent).cache_meant_by(path.name)

    is_prefix = os.access(path.parent, os.R_OK) and bool(
        FolderListing(path.parent).files_of(path.name)
    )
    if is_prefix and not names_a_folder:
        return path.parent, path.name
    names = FolderListing(path).caches()
    if names_a_folder and "" in names:  # what dataset.cache("folder/") writes
        return path, ""
    if len(names) > 1:
        shown = first_few([name or "./" for name in names], _NAMES_SHOWN)
        raise FeedbenchError(
            f"{path} holds {len(names):,} caches ({shown}). "
            f"Name one of them, such as {path / names[-1]}."
        )
    if names:
        return path, names[0]
    if entries := Store(path).entries() or Store.at(path).entries():
        if len(entries) > 1:
            raise FeedbenchError(
                f"{path} holds {len(entries):,} of feedbench's caches. Name one of their folders, "
                f"such as {entries[-1].folder}; `feedbench cache list` describes them."
            )
        return entries[0].folder, entries[0].prefix.name
    return (path, "") if names_a_folder and not is_prefix else (path.parent, path.name)


def _local_path(given: str) -> str:
    text = given.removeprefix("file://")
    if _URL.match(text):
        raise FeedbenchError(
            f"Cannot inspect {given}: only local and mounted paths can be read. "
            "Copy the cache's files to a folder here, or mount its storage, and name that path."
        )
    if not text or "\0" in text:
        raise FeedbenchError(
            f"{given!r} is not a path. Name the one that was given to dataset.cache(); "
            "without one, the cache is in memory and leaves no files."
        )
    return os.path.expanduser(text)  # noqa: PTH111 - Path would drop a final slash


def _parse(name: str) -> _Listed | None:
    match = _FILE_NAME.fullmatch(name)
    return _Listed(name, match[1], match[2], bool(match[4])) if match else None


def _split_shard(stem: str) -> tuple[str, int | None]:
    match = _SHARD_STEM.fullmatch(stem)
    return (match[1], int(match[2])) if match else (stem, None)
