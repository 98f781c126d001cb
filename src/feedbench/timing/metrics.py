"""Rates and idle time from a Timeline. All are totals over wall time, so no stall can hide."""

from dataclasses import dataclass

import numpy as np

from feedbench.timing.intervals import Array
from feedbench.timing.timeline import Timeline


@dataclass(frozen=True)
class Measurement:
    """One run, from the end of its warm-up to the end of its last step.

    Fractions are of that wall time. Input wait, replica wait and other idle time are means over
    the replicas and add up to `idle_fraction`.
    """

    samples_per_s: float
    idle_fraction: float
    input_wait_fraction: float
    replica_wait_fraction: float
    other_idle_fraction: float
    slowest_input_wait_fraction: float  # each step's longest wait: what input costs the job
    step_p50_ms: float
    step_p99_ms: float
    first_step_s: float
    warmup_s: float
    steps: int
    wall_s: float


def waits(timeline: Timeline, warmup_steps: int) -> tuple[Array, Array]:
    """Seconds that each replica waited in each timed step: for its own loader, and for others."""
    asked, turn, ready, started = _while_free(timeline, warmup_steps)
    return ready - turn, turn - asked + started.max(axis=0) - started


def idle_s(timeline: Timeline, warmup_steps: int) -> Array:
    """Before each timed step."""
    previous_end = timeline.finished.max(axis=0)[warmup_steps - 1 : -1]
    # In lock step nothing finishes sooner for an early start, so busy runs from the last one.
    idle: Array = (timeline.started.max(axis=0)[warmup_steps:] - previous_end).clip(0)
    return idle


def _while_free(timeline: Timeline, warmup_steps: int) -> list[Array]:
    """What happens while the previous step still runs costs the device nothing."""
    previous_end = timeline.finished.max(axis=0)[warmup_steps - 1 : -1]
    stamps = timeline.asked, timeline.turn, timeline.ready, timeline.started
    return [np.maximum(each[:, warmup_steps:], previous_end) for each in stamps]


def measurement(timeline: Timeline, warmup_steps: int) -> Measurement:
    ends = timeline.finished.max(axis=0)
    timed = slice(warmup_steps, None)
    previous_end, end = ends[warmup_steps - 1 : -1], ends[timed]
    wall = float(end[-1] - previous_end[0])
    asked, _, ready, _ = _while_free(timeline, warmup_steps)
    idle = float(idle_s(timeline, warmup_steps).sum() / wall)
    input_wait, replica_wait = (
        float(each.mean(axis=0).sum() / wall) for each in waits(timeline, warmup_steps)
    )
    p50, p99 = np.percentile(step_ms(timeline, warmup_steps), [50, 99])
    began = timeline.asked[:, 0].min()
    return Measurement(
        samples_per_s=float(timeline.samples[:, timed].sum() / wall),
        idle_fraction=idle,
        input_wait_fraction=input_wait,
        replica_wait_fraction=replica_wait,
        other_idle_fraction=max(0.0, idle - input_wait - replica_wait),
        slowest_input_wait_fraction=float((ready - asked).max(axis=0).sum() / wall),
        step_p50_ms=float(p50),
        step_p99_ms=float(p99),
        first_step_s=float(ends[0] - began),
        warmup_s=float(previous_end[0] - began),
        steps=len(end),
        wall_s=wall,
    )


def step_ms(timeline: Timeline, warmup_steps: int) -> Array:
    """From the end of one step to the end of the next."""
    ends: Array = timeline.finished.max(axis=0)[warmup_steps - 1 :]
    return 1000 * np.diff(ends)


def by_epoch(timeline: Timeline, steps_per_epoch: int) -> tuple[Array, Array]:
    """Each epoch's seconds and idle fraction. The first runs from the first request for a batch."""
    ends = timeline.finished.max(axis=0)
    previous_ends = np.append(timeline.asked[:, 0].min(), ends[:-1])
    idle = (timeline.started.max(axis=0) - previous_ends).clip(0)
    seconds = (ends - previous_ends).reshape(-1, steps_per_epoch).sum(axis=1)
    return seconds, idle.reshape(-1, steps_per_epoch).sum(axis=1) / seconds


INPUT_BOUND_FROM = 0.10
