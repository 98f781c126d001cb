"""Reads a sample's encoded bytes, without ever waiting on a pipe."""

import os
import stat
from typing import BinaryIO, NamedTuple, Protocol

# Opening a pipe would wait for its writer. Windows has no such flag, and would translate newlines.
READ_AT_ONCE = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class Encoded(Protocol):
    """Stands for a sample that has no file of its own. It is hashable, and `str` names it."""

    def read(self) -> bytes: ...


class Fetched(NamedTuple):
    """Holds a sample's bytes that have been read already."""

    contents: bytes
    name: str

    def __str__(self) -> str:
        return self.name

    def read(self) -> bytes:
        return self.contents


class Span(NamedTuple):
    """Stands for a run of bytes in a file on a disk."""

    path: str
    offset: int = 0
    size: int = 0
    name: str = ""

    def __str__(self) -> str:
        return self.name

    def read(self) -> bytes:
        file = os.open(self.path, READ_AT_ONCE)
        try:
            os.lseek(file, self.offset, os.SEEK_SET)
            return os.read(file, self.size)
        finally:
            os.close(file)


def opened(path: str, buffering: int = -1) -> BinaryIO:
    """Opens an ordinary file, and raises OSError at once for a pipe or a device."""
    file = open(path, "rb", buffering, opener=lambda name, _: os.open(name, READ_AT_ONCE))  # noqa: SIM115
    if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
        file.close()
        raise OSError("it is not an ordinary file")
    return file


def bytes_of(sample: str | Encoded) -> bytes:
    """Returns a sample's bytes, or none if its file cannot be read. The decoder then says why."""
    if not isinstance(sample, str | Span):
        return sample.read()
    path, offset, size, _ = (sample, 0, 0, "") if isinstance(sample, str) else sample
    try:
        file = os.open(path, READ_AT_ONCE)
        try:
            size = size or os.lseek(file, 0, os.SEEK_END)
            return read if len(read := os.pread(file, size, offset)) == size else b""
        finally:
            os.close(file)
    except (OSError, MemoryError, OverflowError):  # a folder's end is past any size
        return b""
