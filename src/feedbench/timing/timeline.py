"""A Timeline is what happened in one run, as raw stamps in seconds on one monotonic clock."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedbench.timing.activity import Activity
from feedbench.timing.intervals import Array

STAMPS = ("asked", "turn", "ready", "started", "finished")


@dataclass(frozen=True, eq=False)
class Timeline:
    """Each array has a row a replica and a column a step."""

    asked: Array  # the loop asked for the batch
    turn: Array  # its own loader was asked: later, where one loop serves several replicas
    ready: Array  # the batch was in hand
    started: Array  # the device began on it
    finished: Array  # the step was over
    samples: Array
    activity: tuple[Activity, ...] = ()  # from a profiler: one a GPU, by rank and then device

    @property
    def steps(self) -> int:
        return int(self.asked.shape[1])


def side_by_side(timelines: Sequence[Timeline]) -> Timeline:
    """One timeline from those of processes that stepped together."""
    names = (*STAMPS, "samples")
    arrays = {name: np.vstack([vars(t)[name] for t in timelines]) for name in names}
    return Timeline(**arrays, activity=tuple(gpu for t in timelines for gpu in t.activity))
