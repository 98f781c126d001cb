"""Works out rates and idle time from a Timeline, as totals over wall time so no stall can hide."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from feedbench.timing.timeline import Array, Timeline

INPUT_BOUND_FROM = 0.10  # the share of its time that an input-bound run waits for input
_MOST_STRETCHES = 100


@dataclass(frozen=True)
class Measurement:
    """A Measurement describes one run, from the end of its warm-up to the end of its last step.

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
    """Returns each replica's seconds of waiting in each step: for its loader, and for others."""
    asked, turn, ready, started = _while_free(timeline, warmup_steps)
    return ready - turn, turn - asked + started.max(axis=0) - started


def _idle_s(timeline: Timeline, warmup_steps: int) -> Array:
    """Returns the seconds for which the devices were idle before each timed step."""
    previous_end = timeline.finished.max(axis=0)[warmup_steps - 1 : -1]
    # In lock step nothing finishes sooner for an early start, so busy runs from the last one.
    idle: Array = (timeline.started.max(axis=0)[warmup_steps:] - previous_end).clip(0)
    return idle


def _while_free(timeline: Timeline, warmup_steps: int) -> list[Array]:
    # What happens while the previous step still runs costs the device nothing.
    previous_end = timeline.finished.max(axis=0)[warmup_steps - 1 : -1]
    stamps = timeline.asked, timeline.turn, timeline.ready, timeline.started
    return [np.maximum(each[:, warmup_steps:], previous_end) for each in stamps]


def measurement(timeline: Timeline, warmup_steps: int) -> Measurement:
    """Returns the rates and idle time of the steps after the warm-up."""
    ends = timeline.finished.max(axis=0)
    timed = slice(warmup_steps, None)
    previous_end, end = ends[warmup_steps - 1 : -1], ends[timed]
    wall = float(end[-1] - previous_end[0])
    asked, _, ready, _ = _while_free(timeline, warmup_steps)
    idle = float(_idle_s(timeline, warmup_steps).sum() / wall)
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
    """Returns the milliseconds from the end of each step to the end of the next."""
    ends: Array = timeline.finished.max(axis=0)[warmup_steps - 1 :]
    return 1000 * np.diff(ends)


def by_epoch(timeline: Timeline, steps_per_epoch: int) -> tuple[Array, Array]:
    """Returns each epoch's seconds and idle fraction, from the first request for a batch."""
    ends = timeline.finished.max(axis=0)
    previous_ends = np.append(timeline.asked[:, 0].min(), ends[:-1])
    idle = (timeline.started.max(axis=0) - previous_ends).clip(0)
    seconds = (ends - previous_ends).reshape(-1, steps_per_epoch).sum(axis=1)
    return seconds, idle.reshape(-1, steps_per_epoch).sum(axis=1) / seconds


def stretches(timeline: Timeline, warmup_steps: int) -> dict[str, Any]:
    """Returns a run's times summed over stretches of steps, few enough for a result to keep.

    A short run keeps every step. Each list has a figure for each stretch.
    """
    each_ms = step_ms(timeline, warmup_steps)
    starts = np.arange(0, len(each_ms), -(-len(each_ms) // _MOST_STRETCHES))
    idle = _idle_s(timeline, warmup_steps)

    def total_ms(seconds: Array) -> list[float]:
        return rounded(1000 * np.add.reduceat(seconds, starts))

    return {
        "steps": np.diff(starts, append=len(each_ms)).tolist(),
        "ms": total_ms(each_ms / 1000),
        "longest_step_ms": rounded(np.maximum.reduceat(each_ms, starts)),
        "devices": [
            {
                "input_wait_ms": total_ms(for_input),
                "replica_wait_ms": total_ms(for_replicas),
                "other_idle_ms": total_ms((idle - for_input - for_replicas).clip(0)),
            }
            for for_input, for_replicas in zip(*waits(timeline, warmup_steps), strict=True)
        ],
    }


def rounded(milliseconds: Array) -> list[float]:
    """Rounds times to a tenth of a microsecond, which keeps a file short."""
    return list(np.round(milliseconds, 4).tolist())
