"""Holds a million paths or transcripts in a tenth of the memory that lists would take."""

import os
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np

from feedbench.data.stored import Array

_MOST_IN_A_LIST = 100_000


class Paths(Sequence[str]):
    def __init__(self) -> None:
        self._folders: dict[str, int] = {}
        self._prefixes: list[str] = []
        self._folder_of, self._names, self._edges = array("I"), bytearray(), array("Q", [0])

    def add(self, prefix: str, name: str) -> None:
        """Adds the path that the two give when joined, so a folder's `prefix` ends in a slash."""
        if (number := self._folders.get(prefix)) is None:
            number = self._folders[prefix] = len(self._prefixes)
            self._prefixes.append(prefix)
        self._folder_of.append(number)
        self._names += os.fsencode(name)
        self._edges.append(len(self._names))

    def settled(self) -> Sequence[str]:
        """Returns the paths as a plain list if they are few, and otherwise as they are."""
        return self if len(self) > _MOST_IN_A_LIST else list(self)

    def __len__(self) -> int:
        return len(self._folder_of)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        at = range(len(self))[index]
        if isinstance(at, range):
            return [self[each] for each in at]
        name = bytes(self._names[self._edges[at] : self._edges[at + 1]])
        return self._prefixes[self._folder_of[at]] + os.fsdecode(name)


def some_paths(paths: Sequence[str], rows: Array) -> Sequence[str]:
    """Returns the paths in these rows, held compactly if they are many."""
    if len(rows) <= _MOST_IN_A_LIST:
        return [paths[row] for row in rows]
    many = Paths()
    for row in rows:
        folder, slash, name = paths[row].rpartition("/")
        many.add(folder + slash, name)
    return many


class Ragged:
    """Holds rows of whole numbers that differ in length. Row `n` is `values[starts[n]:ends[n]]`."""

    def __init__(self, values: Array, starts: Array, ends: Array) -> None:
        self.values, self.starts, self.ends = values, starts, ends

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: Any) -> Any:
        """Returns an int64 array for one row, and otherwise a Ragged."""
        start, end = self.starts[index], self.ends[index]
        if np.ndim(start):
            return Ragged(self.values, start, end)
        return self.values[start:end].astype(np.int64)

    def __iter__(self) -> Iterator[Array]:
        return (self[row] for row in range(len(self)))

    def __reduce__(self) -> tuple[Any, ...]:
        own = self.packed()
        return Ragged, (own.values, own.starts, own.ends)

    @property
    def lengths(self) -> Array:
        lengths: Array = (self.ends - self.starts).astype(np.int64)
        return lengths

    def packed(self) -> "Ragged":
        """Returns a Ragged that holds only the values of these rows, in order."""
        ends = np.cumsum(self.lengths)
        starts = ends - self.lengths
        if len(ends) and ends[-1] == len(self.values) and np.array_equal(starts, self.starts):
            return self
        spans = zip(self.starts.tolist(), self.ends.tolist(), strict=True)
        values = np.concatenate([self.values[:0], *(self.values[a:b] for a, b in spans)])
        return Ragged(values, starts, ends)
