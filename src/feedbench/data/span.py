"""Reads a run of bytes inside a file, without ever waiting on a pipe."""

import os
import stat
from typing import BinaryIO, NamedTuple

# Opening a pipe would wait for its writer. Windows has no such flag, and would translate newlines.
READ_AT_ONCE = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


class Span(NamedTuple):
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


def bytes_of(sample: str | Span) -> bytearray:
    """Returns a file's or a span's bytes, or none if that fails. The decoder then says why."""
    path, offset, size, _ = sample if isinstance(sample, Span) else Span(sample)
    try:
        file = os.open(path, READ_AT_ONCE)
        try:
            read = bytearray(size or os.fstat(file).st_size)
            return read if os.preadv(file, [read], offset) == len(read) else bytearray()
        finally:
            os.close(file)
    except OSError:
        return bytearray()
