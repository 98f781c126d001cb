"""Finds the rank that the others wait for, from durations alone, since clocks need not agree.

A collective's kernel runs until every rank has joined, so the last to arrive waits least.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedbench.timing.timeline import Array
from feedbench.traces.activity import Activity, Intervals, WorkKind, shares

_LEAST_SHARE = 0.05  # of the time: a smaller wait is not worth a finding
_LEAST_STEADINESS = 0.5  # net wait over gross: at 0.5, three parts in four point one way


@dataclass(frozen=True)
class Straggler:
    gpu: int  # its place in the list
    rank: int
    device: int
    collectives_us: float
    others_collectives_us: float  # the median of the rest
    wait_fraction: float  # the difference, as a share of the time


def straggler(gpus: Sequence[Activity]) -> Straggler | str:
    """Returns the GPU that the others wait for, or a clause that says why none is named."""
    if len(gpus) == 1:
        return "only one GPU ran kernels"
    if len({(gpu.rank, gpu.device) for gpu in gpus}) < len(gpus):
        return "some ranks were recorded more than once. Put each recording in its own folder"
    if not all(gpu.running[WorkKind.COMMUNICATION] for gpu in gpus):
        return "not every GPU ran collectives, and their lengths are the evidence"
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
    own_us, others_us, span_us = (float(each.sum() / 1000) for each in (own, others, spans))
    waited = (others_us - own_us) / span_us if span_us else 0.0
    return Straggler(least, gpus[least].rank, gpus[least].device, own_us, others_us, waited)


def _by_step(gpus: Sequence[Activity]) -> tuple[Array, Array] | None:
    """Returns each GPU's time in collectives in each shared step, and each step's length."""
    each = [_steps(gpu) for gpu in gpus]
    shared = [key for key in each[0] if all(key in steps for steps in each)]
    if len(shared) < 2:
        return None
    times = np.array([[steps[key] for key in shared] for steps in each])
    return times[..., 0], np.median(times[..., 1], axis=0)


def _steps(gpu: Activity) -> dict[tuple[int | None, int], tuple[int, int]]:
    """Returns each step's time in collectives and its length, under a key that ranks share."""
    seen: Counter[int | None] = Counter()  # a loop may number its steps afresh in each epoch
    steps, (waits,) = {}, shares([gpu.running[WorkKind.COMMUNICATION]], gpu.edges)
    for number, wait, span in zip(gpu.steps, waits, np.diff(gpu.edges), strict=True):
        seen[number] += 1
        steps[number, seen[number]] = wait, span
    return steps


def _by_collective(gpus: Sequence[Activity]) -> tuple[Array, Array] | None:
    """Returns what `_by_step` does, taking the Nth collective to be the same one on every rank."""
    if any(gpu.steps != gpus[0].steps for gpu in gpus):
        return None
    each = [Intervals.within(gpu.running[WorkKind.COMMUNICATION]) for gpu in gpus]
    if len({len(collectives) for collectives in each}) > 1 or len(each[0]) < 3:
        return None
    spans = [np.diff(c.end, prepend=gpu.edges[0]) for gpu, c in zip(gpus, each, strict=True)]
    return np.array([c.end - c.start for c in each]), np.median(spans, axis=0)
