"""An Entry is one folder that holds one attempt at a cache.

No two writers share a tf.data entry, and nothing reads one until its seal lists the finished files.
Each process that uses an entry holds a shared lock on it, which the kernel drops if it dies.
"""

import json
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any, ClassVar, Self

from feedbench import atomic

FORMAT = 1
_LABEL, _SEAL, _LOCK, _PREFIX = "feedbench-cache.json", "complete.json", "lock", "cache"
SOURCES = "sources-"  # begins the name of each record of the files that it was made from
_HALF_WRITTEN = ".feedbench-*.partial"  # what a process leaves if it is killed in an atomic write
_NAME_DIGITS = 12


@dataclass(frozen=True)
class Entry:
    folder: Path
    key: str
    about: str
    created: str

    kind: ClassVar[str] = "tf.data"
    _FINISHED: ClassVar[tuple[str, ...]] = (".index", ".data-*")
    _UNSEALED: ClassVar[str] = "unfinished"

    @classmethod
    def create(cls, root: Path, key: str, about: str) -> Self:
        folder = Path(tempfile.mkdtemp(prefix=f"{key[:_NAME_DIGITS]}-", dir=root))
        label = {"key": key, "about": about, "created": f"{datetime.now(UTC):%FT%TZ}"}
        entry = cls(folder, **label)
        try:
            (folder / _LABEL).write_text(json.dumps({"format": FORMAT, "kind": cls.kind, **label}))
        except OSError:
            entry.remove()
            raise
        return entry

    @staticmethod
    def found_at(folder: Path) -> "Entry | None":
        """Returns the entry in a folder, or None if feedbench did not write one there."""
        label = None if folder.is_symlink() else _json(folder / _LABEL)
        if not isinstance(label, dict) or label.get("format") != FORMAT:
            return None
        kind = MappedEntry if label.get("kind") == MappedEntry.kind else Entry
        entry = kind(folder, *(str(label.get(name)) for name in ("key", "about", "created")))
        return entry if folder.name.startswith(f"{entry.key[:_NAME_DIGITS]}-") else None

    @property
    def prefix(self) -> Path:
        return self.folder / _PREFIX

    @property
    def state(self) -> str:
        """Returns "complete" or "damaged" if it is sealed, or else "unfinished" or "partial"."""
        if not (self.folder / _SEAL).exists():
            return self._UNSEALED
        seal, sizes = _json(self.folder / _SEAL), self._finished_files("st_size")
        whole = sizes and isinstance(seal, dict) and seal.get("sizes") == sizes
        return "complete" if whole else "damaged"

    @property
    def is_read_only(self) -> bool:
        return not os.access(self.folder, os.W_OK)

    @property
    def bytes(self) -> int:
        return bytes_at(self.prefix)

    def seal(self) -> None:
        """Marks the entry complete by listing its files, unless its writer has yet to finish."""
        sizes = self._finished_files("st_size")
        if f"{_PREFIX}{self._FINISHED[0]}" in sizes:
            times = self._finished_files("st_mtime_ns")
            with atomic.replacing(self.folder / _SEAL) as file:
                file.write(json.dumps({"sizes": sizes, "times": times}).encode())

    def unseal(self) -> None:
        (self.folder / _SEAL).unlink(missing_ok=True)

    def is_sound(self, passes_checksums: Callable[[Path], bool]) -> bool:
        """Returns whether the entry is complete and intact.

        Files that were copied or written to since they were sealed are read in full.
        """
        if self.state != "complete":
            return False
        if _json(self.folder / _SEAL).get("times") != self._finished_files("st_mtime_ns"):
            if not passes_checksums(self.prefix):
                return False
            if not self.is_read_only:
                self.seal()
        return True

    def hold(self) -> IO[Any]:
        """Keeps the entry from being removed until the returned file is closed."""
        import fcntl  # Windows has none, and opening a result needs this module there too

        lock = (self.folder / _LOCK).open("r" if self.is_read_only else "a+")
        fcntl.flock(lock, fcntl.LOCK_SH)
        return lock

    def is_held(self) -> bool:
        import fcntl

        try:
            with (self.folder / _LOCK).open("r" if self.is_read_only else "r+") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except FileNotFoundError:
            return False
        except OSError:
            return True
        return False

    def remove(self) -> None:
        """Deletes the entry, seal first and label last, so that a later call can finish the job."""
        contents = (_PREFIX + end for end in (*self._FINISHED, "_[0-9]*"))
        for pattern in (f"{_SEAL}*", *contents, f"{SOURCES}*", _HALF_WRITTEN):
            for file in self.folder.glob(pattern):
                file.unlink(missing_ok=True)
        for name in (_LOCK, _LABEL):
            (self.folder / name).unlink(missing_ok=True)
        with suppress(OSError):  # it may hold something of the user's
            self.folder.rmdir()

    def _finished_files(self, field: str) -> dict[str, int]:
        files = [file for end in self._FINISHED for file in self.folder.glob(_PREFIX + end)]
        return {file.name: getattr(file.stat(), field) for file in files}


@dataclass(frozen=True)
class MappedEntry(Entry):
    """An entry that processes fill together, and can use while it is partial."""

    kind = "mapped"
    _FINISHED = (".places", ".samples")
    _UNSEALED = "partial"

    @property
    def places(self) -> Path:
        return self.prefix.with_suffix(".places")

    @property
    def samples(self) -> Path:
        return self.prefix.with_suffix(".samples")


def bytes_at(prefix: Path) -> int:
    """Returns the bytes of a cache, finished or not, that shares its folder with no other."""
    total = 0
    for file in prefix.parent.glob(f"{prefix.name}[._]*"):
        with suppress(FileNotFoundError):  # the writer renames its files as it finishes
            total += file.stat().st_size
    return total


def _json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
