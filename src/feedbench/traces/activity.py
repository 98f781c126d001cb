"""An Activity is what a profiler saw of one GPU and its host, in the host's nanoseconds."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from feedbench.timing.timeline import Array
from feedbench.traces.spool import HIGHEST, LOWEST, Rows, windows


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
    def within(cls, rows: Rows, low: int = LOWEST, high: int = HIGHEST) -> Self:
        """Returns the time covered by those rows that reach into this window."""
        whole = cls.of()
        for start, end, *_ in rows.blocks(low, high):
            whole |= cls.of(start, end)
        return whole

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


def shares(layers: Sequence[Rows], edges: Array) -> Array:
    """Returns each layer's time from each of the rising `edges` to the next.

    A layer is rows of start and end. It gets only the time that those before it left.
    """
    totals = np.zeros((len(layers), len(edges) - 1), np.int64)
    for low, high in windows(layers):
        inside, covered = edges.clip(low, high), Intervals.of()
        if inside[0] == inside[-1]:
            continue
        for total, layer in zip(totals, layers, strict=True):
            covered |= Intervals.within(layer, inside[0], inside[-1])
            total += covered.between(inside)
    return np.diff(totals, axis=0, prepend=0)


class WorkKind(IntEnum):
    """A WorkKind is a kind of GPU work. Where several run at once, the first here gets the time."""

    COMPUTE = 0
    COMMUNICATION = 1
    DECODING = 2
    COPY = 3


@dataclass(frozen=True, eq=False)
class HostTime:
    """HostTime is when the training threads loaded, synchronised or launched, which may overlap."""

    loader: Rows  # start, end, as are the rest
    sync: Rows
    launch: Rows


@dataclass(frozen=True, eq=False)
class Activity:
    file: str
    rank: int
    device: int
    device_name: str | None
    host: HostTime

    # Each kernel, copy and memset, in no order: start, end, place in `names`, and the number of the
    # step that launched it, or 0 if none is marked. There is at least one.
    work: Rows
    running: dict[WorkKind, Rows]  # when work of each kind ran: start, end
    names: tuple[str, ...]
    kinds: tuple[WorkKind, ...]  # of each name

    # One for each step that launched any of it. A trace with no marks is one step, numbered None.
    steps: tuple[int | None, ...]
    edges: Array  # when the first work began, and then when each step's work had all ended

    @property
    def ran_kernels(self) -> bool:
        return any(rows for kind, rows in self.running.items() if kind != WorkKind.COPY)
