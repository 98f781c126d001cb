"""Defines the File, which a reader of shards uses alike on a disk and in object storage."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, ClassVar, Self

from feedbench.data import states
from feedbench.data.span import Span, opened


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
        return opened(self.location)
