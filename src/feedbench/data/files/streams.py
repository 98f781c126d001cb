"""Reads a file's bytes, unpacked if its contents show that they are compressed."""

import io
import re
import stat
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from lzma import LZMAError
from pathlib import Path
from typing import Any, BinaryIO

from isal import isal_zlib
from xopen import xopen

from feedbench.data import limits
from feedbench.errors import FeedbenchError

if sys.version_info >= (3, 14):
    from compression.zstd import ZstdError
else:
    from backports.zstd import ZstdError

Unpacker = Callable[[BinaryIO], Any]  # from a file to a stream with `readinto`
_BUFFER_BYTES = 1 << 16
_DAMAGE: tuple[Any, ...] = (OSError, EOFError, zlib.error, isal_zlib.error, LZMAError, ZstdError)
_HEAD_BYTES = 8192
# xopen would go by a file's suffix first, and take any text that starts with "BZh" for bzip2.
_MARKS = {
    "gz": rb"\x1f\x8b\x08",
    "bz2": rb"BZh[1-9](1AY&SY|\x17rE8P\x90)",
    "xz": rb"\xfd7zXZ\x00",
    "zst": rb"\x28\xb5\x2f\xfd",
}


class Damaged(FeedbenchError):
    """Is raised for a file that was opened, but whose bytes cannot be had past some point."""

    @classmethod
    def of(cls, file: Path, cause: str) -> "Damaged":
        return cls(f"Cannot read {file}: {cause}. Download or export it again.")


def unpacker_of(path: Path) -> Unpacker | None:
    """Returns what unpacks a file, or None if it is not compressed."""
    start = head(path, 10)
    format = next((name for name, mark in _MARKS.items() if re.match(mark, start)), None)
    # With threads it would read ahead of the limit, or start another program.
    return partial(xopen, mode="rb", threads=0, format=format) if format else None


def head(path: Path, count: int) -> bytes:
    """Returns a file's first bytes, as they are stored."""
    with opened_with(path, None) as file:
        return file.read(count)


def unpacked_head(path: Path) -> bytes:
    """Returns a file's first 8 kB, unpacked. Damage further on is left for its reader to name."""
    stored = head(path, 8 * _HEAD_BYTES)
    if re.match(_MARKS["gz"], stored):  # a stream would read ahead, into the damage
        return zlib.decompressobj(wbits=31).decompress(stored, _HEAD_BYTES)
    if not unpacker_of(path):
        return stored[:_HEAD_BYTES]
    with opened(path) as stream:
        return stream.read(_HEAD_BYTES)


def opened(path: Path) -> AbstractContextManager[BinaryIO]:
    """Gives a file's unpacked bytes as a stream that raises only FeedbenchError.

    Seeking backwards unpacks it again.
    """
    return opened_with(path, unpacker_of(path))


@contextmanager
def opened_with(path: Path, unpacker: Unpacker | None) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        try:
            if not stat.S_ISREG((status := path.stat()).st_mode):
                raise FeedbenchError(f"{path} is not an ordinary file. Give --data a file.")
            file: Any = stack.enter_context(path.open("rb", buffering=-1 if unpacker else 0))
        except OSError as error:
            raise FeedbenchError(
                f"Cannot read {path}: {error.strerror}. Check the path and its permissions."
            ) from error
        if unpacker:
            file = stack.enter_context(unpacker(file))
        guarded = _GuardedStream(file, path, status.st_size if unpacker else None)
        yield stack.enter_context(io.BufferedReader(guarded, _BUFFER_BYTES))


def require_within_limit(name: object, size: int, packed_size: int) -> None:
    if size > (most := max(limits.UNPACKED_BYTES, limits.UNPACKED_RATIO * packed_size)):
        raise FeedbenchError(
            f"{name} unpacks to over {most:,} bytes, the limit for a compressed file of its size. "
            "If that is right, unpack it yourself and give --data the result."
        )


class _GuardedStream(io.RawIOBase):
    """Stops a stream at the limit on unpacked bytes, and names the file in its errors."""

    def __init__(self, file: Any, path: Path, packed_size: int | None) -> None:
        self._file, self._path, self._packed_size, self._place = file, path, packed_size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._place

    def readinto(self, buffer: Any) -> int:
        # A little at a time, so that a huge read stops near the limit.
        read = getattr(self._file, "readinto1", self._file.readinto)
        count = self._attempt(read, memoryview(buffer)[: 16 * _BUFFER_BYTES])
        self._place += count
        if self._packed_size is not None:
            require_within_limit(self._path, self._place, self._packed_size)
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if self._packed_size is None:
            self._place = self._attempt(self._file.seek, offset, whence)
            return self._place
        assert whence != io.SEEK_END, "the end of a compressed stream is not known"
        target = offset if whence == io.SEEK_SET else self._place + offset
        if target < self._place:
            self._place = self._attempt(self._file.seek, 0)
        while self._place < target and self.read(min(target - self._place, _BUFFER_BYTES)):
            pass
        return self._place

    def _attempt(self, action: Callable[..., int], *arguments: Any) -> int:
        try:
            return action(*arguments)
        except _DAMAGE as error:
            cause = getattr(error, "strerror", None) or f"it is damaged ({error})"
            raise Damaged.of(self._path, cause) from error
