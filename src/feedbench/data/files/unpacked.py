"""Keeps users' data in feedbench's home, converted once to a form that can be read at random.

A process holds each Copy that it has asked for until it ends, by a shared lock on one byte of one
file. A lock on a file in each would take a descriptor for each of a thousand shards.
"""

import functools
import hashlib
import json
import os
import shutil
import threading
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from feedbench import home
from feedbench.data import states
from feedbench.errors import FeedbenchError

_LABEL, _HOLDS = "feedbench-copy.json", ".holds"
_DIGEST = "[0-9a-f]" * 16
_held: set[Path] = set()
_sweeping = threading.Lock()  # a lock on a byte does not keep out this process's other threads


@dataclass(frozen=True)
class Copy:
    folder: Path

    @property
    def originals(self) -> list[str]:
        """Returns the files that it was made from, or none if it is unfinished or has no label."""
        try:
            return list(json.loads((self.folder / _LABEL).read_bytes())["originals"])
        except (OSError, ValueError, TypeError, KeyError):
            return []

    @property
    def bytes(self) -> int:
        total = 0
        for file in self.folder.rglob("*"):
            with suppress(FileNotFoundError):  # it may be under way
                total += file.stat().st_size
        return total

    @property
    def is_outdated(self) -> bool:
        """Returns whether nothing can ask for it again, since an original has changed or gone."""
        if self.folder.suffix:  # its writer or remover was killed, unless that still holds it
            return True
        if self.originals and "://" in self.originals[0]:  # only the store could tell
            return False
        try:
            state = _state(map(os.stat, self.originals))
            return bool(self.originals) and not self.folder.name.endswith(state)
        except (OSError, UnicodeError) as error:  # this locale may have no spelling for a path
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def hold(self) -> None:
        self._lock("LOCK_SH")
        _held.add(self.folder)

    def is_held(self) -> bool:
        """Returns whether another process holds it."""
        if not self._lock("LOCK_EX", "LOCK_NB"):
            return True
        self._lock("LOCK_SH" if self.folder in _held else "LOCK_UN")
        return False

    def discard(self) -> bool:
        """Removes the copy unless another process holds it, and returns whether it is gone."""
        if not self._lock("LOCK_EX", "LOCK_NB"):
            return False
        doomed = self.folder.with_suffix(".removed")  # so that half of it never passes for all
        with suppress(OSError):
            self.folder.rename(doomed)
        shutil.rmtree(doomed, ignore_errors=True)
        _held.discard(self.folder)
        self._lock("LOCK_UN")
        return not self.folder.exists()

    def _lock(self, *how: str) -> bool:
        """Locks or unlocks its byte, and returns False only if another process is in the way."""
        # Windows has no such locks, nor have some network disks.
        with suppress(ImportError, OSError):
            import fcntl

            holds, place = _opened(self.folder.with_name(_HOLDS)), self.folder.stem.encode()
            try:
                fcntl.lockf(holds, sum(getattr(fcntl, n) for n in how), 1, zlib.crc32(place) >> 1)
            except (BlockingIOError, PermissionError):
                return False
        return True


def copies(folder: Path | None = None) -> list[Copy]:
    found = (folder or home.root() / "unpacked").glob(f"{_DIGEST}-{_DIGEST}*")
    return [Copy(path) for path in sorted(found) if path.is_dir() and not path.is_symlink()]


def once(files: Sequence[Path], how: str, write: Callable[[Path], None]) -> Path:
    """Returns the folder that `write` filled from `files`, now or in an earlier run.

    `how` names everything else that decides its contents, with a version. Copies that are outdated
    and unused are removed.
    """
    originals = [os.path.realpath(file) for file in files]
    return _kept(originals, _state(states.stat(str(file)) for file in files), how, write)


def of_objects(urls: list[str], state: str, how: str, write: Callable[[Path], None]) -> Path:
    """Does as `once` does for objects, whose versions are in `state`."""
    return _kept(urls, _digest(state), how, write)


def _kept(originals: list[str], state: str, how: str, write: Callable[[Path], None]) -> Path:
    name = _digest([how, *originals])
    path = home.folder("unpacked", private=True) / f"{name}-{state}"
    with _sweeping:
        _sweep(path.parent)
    Copy(path).hold()
    if not path.exists():
        with FileLock(path.with_name(f"{name}.lock")):
            if not path.exists():
                for earlier in path.parent.glob(f"{name}-*"):
                    if earlier.stem != path.name:
                        Copy(earlier).discard()
                write_folder(path, write, f"an unpacked copy of {originals[0]}", mode=0o700)
    if not (path / _LABEL).exists():
        with suppress(OSError):
            (path / _LABEL).write_text(json.dumps({"originals": originals}))
    return path


def write_folder(path: Path, write: Callable[[Path], None], what: str, mode: int = 0o777) -> None:
    """Writes a whole folder or nothing. The caller holds a lock; `write` names its read errors."""
    partial = path.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir(mode)
        write(partial)
        partial.rename(path)
    except OSError as error:
        raise FeedbenchError(
            f"Cannot write {what} to {path}: {error.strerror or error}. "
            "Free some space or set FEEDBENCH_HOME to another folder."
        ) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


@functools.cache
def _sweep(folder: Path) -> None:
    """Removes outdated copies, once for each process and not for each of its shards."""
    for copy in copies(folder):
        if copy.is_outdated:
            copy.discard()


@functools.cache
def _opened(holds: Path) -> int:
    """Opens the file of locks for good, since closing any descriptor of it would drop them all."""
    return os.open(holds, os.O_RDWR | os.O_CREAT, 0o600)


def _state(stats: Iterable[os.stat_result]) -> str:
    return _digest([(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in stats])


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
