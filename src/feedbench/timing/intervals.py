"""Sets of time, in whole nanoseconds, so that their sums are exact."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # that of `data` would load Pillow, which reading a trace can do without


@dataclass(frozen=True, eq=False)
class Intervals:
    """In order, and none touches another. `of` makes them so."""

    start: Array
    end: Array

    @classmethod
    def of(cls, start: Array, end: Array) -> Self:
        """The time that any of these covers. They may overlap, in any order."""
        return cls._merged(np.array(start, np.int64), np.array(end, np.int64))

    @classmethod
    def none(cls) -> Self:
        return cls(np.empty(0, np.int64), np.empty(0, np.int64))

    @classmethod
    def _merged(cls, start: Array, end: Array) -> Self:
        # Time is free where as many have ended as have begun, so the pairs need not stay together.
        start.sort(kind="stable")
        end.sort(kind="stable")
        free = np.ones(len(start) + 1, bool)
        np.greater(start[1:], end[:-1], out=free[1:-1])
        return cls(start, end) if free.all() else cls(start[free[:-1]], end[free[1:]])

    def __len__(self) -> int:
        return len(self.start)

    def __or__(self, other: Self) -> Self:
        if not len(self) or not len(other):
            return self if len(self) else other
        return self._merged(np.append(self.start, other.start), np.append(self.end, other.end))

    def between(self, edges: Array) -> Array:
        """How much is covered from each of the rising `edges` to the next."""
        if not len(self):
            return np.zeros(len(edges) - 1, np.int64)
        totals = self.end - self.start
        totals.cumsum(out=totals)
        last = np.searchsorted(self.start, edges, "right") - 1
        before = totals[last] - (self.end[last] - edges).clip(0)
        return np.diff(np.where(last < 0, 0, before))
