"""A run as a bounded number of stretches of steps, so that a result can keep its course."""

from typing import Any

import numpy as np

from feedbench.timing import metrics
from feedbench.timing.intervals import Array
from feedbench.timing.timeline import Timeline

_MOST = 100


def of_timeline(timeline: Timeline, warmup_steps: int) -> dict[str, Any]:
    """A short run keeps every step. Each list has a figure for each stretch."""
    step_ms = metrics.step_ms(timeline, warmup_steps)
    starts = np.arange(0, len(step_ms), -(-len(step_ms) // _MOST))
    idle = metrics.idle_s(timeline, warmup_steps)

    def total_ms(seconds: Array) -> list[float]:
        return rounded(1000 * np.add.reduceat(seconds, starts))

    return {
        "steps": np.diff(starts, append=len(step_ms)).tolist(),
        "ms": total_ms(step_ms / 1000),
        "longest_step_ms": rounded(np.maximum.reduceat(step_ms, starts)),
        "devices": [
            {
                "input_wait_ms": total_ms(for_input),
                "replica_wait_ms": total_ms(for_replicas),
                "other_idle_ms": total_ms((idle - for_input - for_replicas).clip(0)),
            }
            for for_input, for_replicas in zip(*metrics.waits(timeline, warmup_steps), strict=True)
        ],
    }


def rounded(milliseconds: Array) -> list[float]:
    """To a tenth of a microsecond, which keeps a file short."""
    return list(np.round(milliseconds, 4).tolist())
