"""Finds the rank that the others wait for, from durations alone, since clocks need not agree.

A collective's kernel runs until every rank has joined, so the last to arrive waits least.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedbench.timing.timeline import Array
from feedbench.traces.activity import Activity, WorkKind

_LEAST_SHARE = 0.05  # of the time: a smaller wait is not worth a finding
_LEAST_STEADINESS = 0.5  # net wait over gross: at 0.5, three parts in four point one way


@dataclass(frozen=True)
class Straggler:
    gpu: int  # its place in the list
    own_us: float  # in collectives
    others_us: float  # the median of the rest
    span_us: float


def straggler(gpus: Sequence[Activity]) -> Straggler | str:
    """Returns the GPU that the others wait for, or a clause that says why none is named."""
    if len({(gpu.rank, gpu.device) for gpu in gpus}) < len(gpus):
        return "some ranks were recorded more than once. Put each recording in its own folder"
    if not all((gpu.kind == WorkKind.COMMUNICATION).any() for gpu in gpus):
        return "not every GPU ran NCCL or RCCL kernels, and their lengths are the evidence"
    rounds = _by_step(gpus) or _by_collective(gpus)
    if rounds is None:
        return "the GPUs share too few steps to compare"
    waits, spans = rounds
    if len(spans) > 2:  # ranks start their profilers at different times, and the first shows it
        waits, spans = waits[:, 1:], spans[1:]
    least = int(waits.sum(axis=1).argmin())
    own, others = waits[least], np.median(np.delete(waits, least, axis=0), axis=0)
    lead = others - own
    if lead.sum() <= _LEAST_SHARE * spans.sum():
        return f"no rank keeps the others waiting for {_LEAST_SHARE:.0%} of the time"
    repeats = np.count_nonzero(lead > _LEAST_SHARE * spans) > 1
    if not repeats or lead.sum() < _LEAST_STEADINESS * np.abs(lead).sum():
        return "ranks wait for each other, but not steadily for the same one. Record more steps"
    return Straggler(least, *(float(each.sum() / 1000) for each in (own, others, spans)))


def _by_step(gpus: Sequence[Activity]) -> tuple[Array, Array] | None:
    """Returns each GPU's time in collectives in each shared step, and each step's length."""
    shared = list(zip(gpus, _shared_steps(gpus), strict=True))
    if len(shared[0][1]) < 2:
        return None
    waits = [
        gpu.running(WorkKind.COMMUNICATION).between(gpu.edges())[steps] for gpu, steps in shared
    ]
    spans = [np.diff(gpu.edges())[steps] for gpu, steps in shared]
    return np.array(waits), np.median(spans, axis=0)


def _by_collective(gpus: Sequence[Activity]) -> tuple[Array, Array] | None:
    """Returns what `_by_step` does, taking the Nth collective to be the same one on every rank."""
    if any(gpu.steps != gpus[0].steps for gpu in gpus):
        return None
    each = [gpu.running(WorkKind.COMMUNICATION) for gpu in gpus]
    if len({len(collectives) for collectives in each}) > 1 or len(each[0]) < 3:
        return None
    spans = [np.diff(c.end, prepend=gpu.start.min()) for gpu, c in zip(gpus, each, strict=True)]
    return np.array([c.end - c.start for c in each]), np.median(spans, axis=0)


def _shared_steps(gpus: Sequence[Activity]) -> list[list[int]]:
    """Returns, for each GPU, the places in its `steps` of those that every GPU has."""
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
