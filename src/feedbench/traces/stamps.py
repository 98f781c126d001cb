"""The stamps of a Timeline, from what a profiler saw."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from feedbench.timing.activity import Activity, Kind
from feedbench.timing.intervals import Array
from feedbench.timing.timeline import Timeline


def timeline(gpus: Sequence[Activity]) -> Timeline:
    """Seconds count from the earliest step. A trace does not tell the samples, so they are 0."""
    origin = min(min(gpu.step_start[0], gpu.start.min()) for gpu in gpus)
    rows = [_stamps(gpu)[:, places] for gpu, places in zip(gpus, shared_steps(gpus), strict=True)]
    asked, ready, started, finished = (np.stack(rows, axis=1) - origin) / 1e9
    return Timeline(
        asked=asked,
        turn=asked,
        ready=ready,
        started=started,
        finished=finished,
        samples=np.zeros(asked.shape, np.int64),
        activity=tuple(gpus),
    )


def shared_steps(gpus: Sequence[Activity]) -> list[list[int]]:
    """For each GPU, the places in its `steps` of those that every GPU has."""
    places = [_places(gpu) for gpu in gpus]
    shared = [step for step in places[0] if all(step in each for each in places)]
    return [[each[step] for step in shared] for each in places]


def _places(gpu: Activity) -> dict[tuple[int | None, int], int]:
    seen: Counter[int | None] = Counter()  # a loop may number its steps afresh in each epoch
    places = {}
    for place, number in enumerate(gpu.steps):
        places[number, seen[number]] = place
        seen[number] += 1
    return places


def _stamps(gpu: Activity) -> Array:
    finished = gpu.edges()[1:]
    started, computes = finished.copy(), gpu.kind == Kind.COMPUTE
    np.minimum.at(started, gpu.step[computes], gpu.start[computes])
    asked = ready = np.minimum(gpu.step_start, started)
    if len(loader := gpu.host.loader):
        # A host that runs ahead is already in a later step's loader when this one's work starts.
        until = np.minimum(started, np.append(gpu.step_start[1:], started[-1]))
        last = np.searchsorted(loader.start, until) - 1
        ready = np.where(last < 0, asked, loader.end[last]).clip(asked, started)
    return np.stack([asked, ready, started, finished])
