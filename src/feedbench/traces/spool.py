"""Keeps tables of integers that can be larger than memory, and reads them back a block at a time.

Each block knows the range of its columns. Profilers write events roughly in order, so few blocks
hold any one time or id. In another order the answers are the same, and only take longer.
"""

import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import pairwise
from typing import IO, NamedTuple

import numpy as np

from feedbench import home
from feedbench.timing.timeline import Array

LOWEST, HIGHEST = -(2**63), 2**63 - 1
_MOST_HELD = 1 << 21  # integers, in all of a spool's tables
_ROWS_A_SAMPLE, _SAMPLES_A_WINDOW = 1 << 10, 1 << 8


class _Block(NamedTuple):
    offset: int
    rows: int
    least: list[int]  # of each column
    most: list[int]
    samples: Array  # of the first column


class Spool:
    """A Spool is the file that tables move to. It has no name, so it cannot be left behind."""

    def __init__(self) -> None:
        self.tables: weakref.WeakSet[Rows] = weakref.WeakSet()

    def make_room(self) -> None:
        """Moves all rows to the file if there are too many. A reader calls it now and then."""
        if sum(len(table.held) for table in self.tables) <= _MOST_HELD:
            return
        try:
            for table in self.tables:
                table.spill()
        except OSError as error:
            raise home.unwritable(home.root(), error, "Set FEEDBENCH_HOME to") from error

    @cached_property
    def file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile(buffering=0, dir=home.folder("scratch"))  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file


class Rows:
    """Rows are a table that only grows. They are read as arrays of columns, in the order given."""

    def __init__(self, spool: Spool, width: int) -> None:
        self.spool, self._width, self.held = spool, width, array("q")
        self.append = self.held.extend  # takes one row, and is called for every event
        self.spilled: list[_Block] = []
        spool.tables.add(self)

    def __len__(self) -> int:
        return sum(block.rows for block in self.spilled) + len(self.held) // self._width

    def extend(self, *columns: Array) -> None:
        self.held.frombytes(np.column_stack(columns).astype(np.int64, copy=False).tobytes())
        self.spool.make_room()

    def spill(self) -> None:
        if left := self.held.tobytes():
            columns, offset = self._columns(left), self.spool.file.seek(0, os.SEEK_END)
            while left:  # a disk that is filling up takes only some
                left = left[self.spool.file.write(left) :]
            least, most = [each.min() for each in columns], [each.max() for each in columns]
            samples = columns[0, ::_ROWS_A_SAMPLE].copy()
            self.spilled.append(_Block(offset, columns.shape[1], least, most, samples))
            del self.held[:]

    def blocks(
        self, low: int = LOWEST, high: int = HIGHEST, first: int = 0, last: int = 1
    ) -> Iterator[Array]:
        """Yields the rows whose range, from column `first` to `last`, meets that of the limits."""

        def chosen(packed: bytes) -> Iterator[Array]:
            columns = self._columns(packed)
            if (meets := (columns[first] <= high) & (columns[last] >= low)).any():
                yield columns if meets.all() else columns[:, meets]

        for block in self.spilled:
            if block.least[first] <= high and block.most[last] >= low:
                self.spool.file.seek(block.offset)
                yield from chosen(self.spool.file.read(8 * self._width * block.rows))
        if self.held:
            yield from chosen(self.held.tobytes())

    def looked_up(self, keys: Array, column: int) -> tuple[Array, Array]:
        """Returns the first row that has each key in this column, and whether there is one."""
        rows, found = np.zeros((self._width, len(keys)), np.int64), np.zeros(len(keys), bool)
        for block in self.blocks(keys.min(), keys.max(), column, column) if len(keys) else ():
            order = np.argsort(among := block[column], kind="stable")
            places = order.take(np.searchsorted(among[order], keys), mode="clip")
            new = (among[places] == keys) & ~found
            rows[:, new] = block[:, places[new]]
            found |= new
        return rows, found

    def _columns(self, packed: bytes) -> Array:
        return np.frombuffer(packed, np.int64).reshape(-1, self._width).T


def windows(tables: Iterable[Rows]) -> Iterator[tuple[int, int]]:
    """Cuts all time into windows, in each of which few enough rows begin to fit in memory."""
    samples = sorted(s for each in tables for block in each.spilled for s in block.samples.tolist())
    return pairwise([LOWEST, *samples[_SAMPLES_A_WINDOW::_SAMPLES_A_WINDOW], HIGHEST])
