"""An Activity is what a profiler saw of one GPU and its host, in the host's nanoseconds."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from feedbench.timing.intervals import Array, Intervals


class Kind(IntEnum):
    """Of GPU work. Where several run at once, the time goes to the first of them here."""

    COMPUTE = 0
    COMMUNICATION = 1
    DECODING = 2
    COPY = 3


@dataclass(frozen=True, eq=False)
class Host:
    """What the training threads were doing. The three may overlap."""

    loader: Intervals
    sync: Intervals
    launch: Intervals


@dataclass(frozen=True, eq=False)
class Activity:
    file: str
    rank: int
    device: int
    device_name: str | None
    host: Host

    # One for each kernel, copy and memset, in no order. There is at least one.
    start: Array
    end: Array
    kind: Array
    name: Array  # its place in `names`
    step: Array  # the place in `steps` of the step that launched it
    names: tuple[str, ...]

    # One for each step that launched any of it. A trace with no marks is one step, numbered None.
    steps: tuple[int | None, ...]
    step_start: Array  # on the host

    def running(self, kind: Kind) -> Intervals:
        chosen = self.kind == kind
        return Intervals.of(self.start[chosen], self.end[chosen])

    def edges(self) -> Array:
        """The start of the first work, then the time by which each step's work had all ended."""
        edges = np.full(len(self.steps) + 1, self.start.min())
        np.maximum.at(edges[1:], self.step, self.end)
        return np.maximum.accumulate(edges)
