"""Takes files out of the page cache, which needs no root, and counts what was read from disk."""

import mmap
import os
from contextlib import suppress

import psutil

CAN_EVICT = hasattr(os, "posix_fadvise")


def evict(
    path: str | os.PathLike[str], offset: int = 0, size: int = 0, flush: bool = False
) -> None:
    """A size of 0 is all of it. Mapped pages stay, and so do unwritten ones unless flushed."""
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
    """Of this process and the workers that it has now."""

    def __init__(self) -> None:
        own = psutil.Process()
        self._own, self._workers = own, own.children(recursive=True)

    def total(self) -> int | None:
        """None where the system does not say."""
        try:
            total = 0
            for worker in self._workers:
                with suppress(psutil.Error):  # one that has ended is in its parent's count
                    total += worker.io_counters().read_bytes
            return int(total + self._own.io_counters().read_bytes)
        except (psutil.Error, OSError, AttributeError, NotImplementedError, RuntimeError):
            return None
