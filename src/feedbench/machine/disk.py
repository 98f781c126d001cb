"""Takes files out of the page cache, which needs no root, and counts the bytes that are read."""

import importlib.util
import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

CAN_EVICT = hasattr(os, "posix_fadvise")


def evict(
    path: str | os.PathLike[str], offset: int = 0, size: int = 0, flush: bool = False
) -> None:
    """Drops `size` bytes of a file from the page cache, or all of it if `size` is 0.

    Mapped pages stay, and so do unwritten ones unless they are flushed.
    """
    start = offset - offset % mmap.PAGESIZE  # the kernel keeps a page that is named in part
    length = size and offset + size - start + mmap.PAGESIZE - 1
    with suppress(OSError):  # whoever reads it next names it
        file = os.open(path, os.O_RDONLY)
        try:
            if flush:
                with suppress(OSError):
                    os.fdatasync(file)
            os.posix_fadvise(file, start, length, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(file)


class DiskReads:
    """Counts the bytes that this process, and the workers that it has now, read from disk."""

    def __init__(self) -> None:
        own = psutil.Process()
        self._own, self._workers = own, own.children(recursive=True)

    def total(self) -> int | None:
        """Returns the bytes so far, or None if the system does not say."""
        try:
            total = 0
            for worker in self._workers:
                with suppress(psutil.Error):  # one that has ended is in its parent's count
                    total += worker.io_counters().read_bytes
            return int(total + self._own.io_counters().read_bytes)
        except (psutil.Error, OSError, AttributeError, NotImplementedError, RuntimeError):
            return None


def can_count_file_reads() -> bool:
    return importlib.util.find_spec("inotify_simple") is not None  # installed only on Linux


class FileReads:
    """Counts the bytes that any process reads from given files, as inotify reports them.

    A process's own count would not tell the source from a cache on disk. A file counts in full each
    time that it is opened for reading and closed.
    """

    def __init__(self, paths: Iterable[str]) -> None:
        self._total: float = 0
        self._sizes: dict[tuple[int, str], int] = {}
        try:
            from inotify_simple import INotify, flags

            self._events, self._overflow = INotify(), flags.Q_OVERFLOW
            watches: dict[Path, int] = {}
            for file in (Path(os.path.realpath(path)) for path in set(paths)):
                if file.parent not in watches:
                    watches[file.parent] = self._events.add_watch(file.parent, flags.CLOSE_NOWRITE)
                self._sizes[watches[file.parent], file.name] = file.stat().st_size
        except (ImportError, OSError):  # also when the user's watches have run out
            self._sizes, self._total = {}, float("nan")

    def total(self) -> float:
        """Returns the bytes so far, or NaN if unknown.

        Call it often: the kernel keeps only so many events.
        """
        for event in self._events.read(timeout=0) if self._sizes else []:
            lost = event.mask & self._overflow
            self._total += float("nan") if lost else self._sizes.get((event.wd, event.name), 0)
        return self._total
