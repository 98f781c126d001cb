"""Defines the File, which a reader of shards uses alike on a disk and in object storage."""

import io
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, ClassVar, Self, cast

from feedbench.data import states
from feedbench.data.span import Span


@dataclass(frozen=True)
class File:
    """A File is a file on a disk as it was when it was listed. A subclass reads an object."""

    is_remote: ClassVar[bool] = False

    location: str  # an absolute path, or a URL
    size: int

    @classmethod
    def at(cls, path: str | os.PathLike[str]) -> Self:
        location = str(Path(path).absolute())
        return cls(location, states.stat(location).st_size)

    def __str__(self) -> str:
        return self.location

    @property
    def name(self) -> str:
        return str(self).rpartition("/")[2]

    def state(self) -> str:
        """Returns a text that is different after any change to the file."""
        return next(states.of_files([self.location]))

    def read(self, offset: int, size: int) -> bytes:
        """Returns these bytes, or fewer where the file ends. Any thread may call it."""
        return Span(self.location, offset, size).read()

    def open(self) -> BinaryIO:
        """Opens the file for a library that seeks. It reads only what it is asked for."""
        return cast(BinaryIO, _Stream(self))


class _Stream(io.RawIOBase):
    """Passes each read to a File as it is, with no buffer and no descriptor kept."""

    def __init__(self, file: File) -> None:
        self._file, self._place = file, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._place = offset + (0, self._place, self._file.size)[whence]
        return self._place

    def read(self, size: int = -1) -> bytes:
        piece = self._file.read(self._place, self._file.size if size < 0 else size)
        self._place += len(piece)
        return piece

    def readinto(self, buffer: Any) -> int:
        piece = self.read((view := memoryview(buffer).cast("B")).nbytes)
        view[: len(piece)] = piece
        return len(piece)
