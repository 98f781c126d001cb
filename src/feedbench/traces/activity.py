"""An Activity is what a profiler saw of one GPU and its host, in the host's nanoseconds."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from feedbench.timing.timeline import Array


@dataclass(frozen=True, eq=False)
class Intervals:
    """Intervals are a set of time, in whole nanoseconds so that their sums are exact.

    They are in order and none touches another, as `of` makes them.
    """

    start: Array
    end: Array

    @classmethod
    def of(cls, start: ArrayLike = (), end: ArrayLike = ()) -> Self:
        """Returns the time that any of these intervals covers. They may overlap, in any order."""
        return cls._merged(np.array(start, np.int64), np.array(end, np.int64))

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
        """Returns how much time is covered from each of the rising `edges` to the next."""
        if not len(self):
            return np.zeros(len(edges) - 1, np.int64)
        totals = self.end - self.start
        totals.cumsum(out=totals)
        last = np.searchsorted(self.start, edges, "right") - 1
        before = totals[last] - (self.end[last] - edges).clip(0)
        return np.diff(np.where(last < 0, 0, before))


class WorkKind(IntEnum):
    """A WorkKind is a kind of GPU work. Where several run at once, the first here gets the time."""

    COMPUTE = 0
    COMMUNICATION = 1
    DECODING = 2
    COPY = 3


@dataclass(frozen=True, eq=False)
class HostTime:
    """HostTime is when the training threads loaded, synchronised or launched, which may overlap."""

    loader: Intervals
    sync: Intervals
    launch: Intervals


@dataclass(frozen=True, eq=False)
class Activity:
    file: str
    rank: int
    device: int
    device_name: str | None
    host: HostTime

    # One for each kernel, copy and memset, in no order. There is at least one.
    start: Array
    end: Array
    kind: Array
    name: Array  # its place in `names`
    step: Array  # the place in `steps` of the step that launched it
    names: tuple[str, ...]

    # One for each step that launched any of it. A trace with no marks is one step, numbered None.
    steps: tuple[int | None, ...]

    def running(self, kind: WorkKind) -> Intervals:
        """Returns the time in which any work of this kind ran."""
        chosen = self.kind == kind
        return Intervals.of(self.start[chosen], self.end[chosen])

    def edges(self) -> Array:
        """Returns when the first work began, and then when each step's work had all ended."""
        edges = np.full(len(self.steps) + 1, self.start.min())
        np.maximum.at(edges[1:], self.step, self.end)
        return np.maximum.accumulate(edges)
