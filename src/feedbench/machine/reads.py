"""Bytes read from given files by any process, as the kernel reports them through inotify.

A process's own count of bytes read would not tell the source from a cache on disk.
"""

import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path


def can_count() -> bool:
    return importlib.util.find_spec("inotify_simple") is not None  # installed only on Linux


class FileReads:
    """A file counts in full each time that it is opened for reading and closed."""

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
        """NaN where it cannot be known. Ask often: the kernel keeps only so many events."""
        for event in self._events.read(timeout=0) if self._sizes else []:
            lost = event.mask & self._overflow
            self._total += float("nan") if lost else self._sizes.get((event.wd, event.name), 0)
        return self._total
