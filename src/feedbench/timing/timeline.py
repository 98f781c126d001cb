"""A Timeline is what happened in one run, as raw stamps in seconds on one monotonic clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]  # that of `data` would load Pillow, which reading a trace can do without
STAMPS = ("asked", "turn", "ready", "started", "finished")


@dataclass(frozen=True, eq=False)
class Timeline:
    """A Timeline holds a run's stamps. Each array has a row a replica and a column a step."""

    asked: Array  # the loop asked for the batch
    turn: Array  # its own loader was asked: later, where one loop serves several replicas
    ready: Array  # the batch was in hand
    started: Array  # the device began on it
    finished: Array  # the step was over
    samples: Array

    @property
    def steps(self) -> int:
        return int(self.asked.shape[1])


def side_by_side(timelines: Sequence[Timeline]) -> Timeline:
    """Joins the timelines of processes that stepped together into one."""
    names = (*STAMPS, "samples")
    return Timeline(**{name: np.vstack([vars(t)[name] for t in timelines]) for name in names})


def on_one_clock(timelines: Sequence[Timeline]) -> list[Timeline]:
    """Returns the timelines of different hosts on the first one's clock.

    In lock step all end each step together, which gives each clock's offset and rate.
    """
    return [_on_clock_of(timelines[0], each) for each in timelines]


def _on_clock_of(first: Timeline, timeline: Timeline) -> Timeline:
    ends = timeline.finished[0]
    offsets = first.finished[0] - ends
    # A line through two medians, since a process may be slow to notice that a step has ended.
    halves = np.array_split(np.arange(len(ends)), 2)
    (early, early_offset), (late, late_offset) = (
        (np.median(ends[half]), np.median(offsets[half])) for half in halves
    )
    drift = (late_offset - early_offset) / (late - early)

    stamps = {name: getattr(timeline, name) for name in STAMPS}
    moved = {name: at + early_offset + drift * (at - early) for name, at in stamps.items()}
    return replace(timeline, **moved)
