"""A run as a bounded number of stretches of steps, so that a result can keep its course."""

from typing import Any

import numpy as np

from feedbench.commands.profile.records.records import Loader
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
        return _rounded(1000 * np.add.reduceat(seconds, starts))

    return {
        "steps": np.diff(starts, append=len(step_ms)).tolist(),
        "ms": total_ms(step_ms / 1000),
        "longest_step_ms": _rounded(np.maximum.reduceat(step_ms, starts)),
        "devices": [
            {
                "input_wait_ms": total_ms(for_input),
                "replica_wait_ms": total_ms(for_replicas),
                "other_idle_ms": total_ms((idle - for_input - for_replicas).clip(0)),
            }
            for for_input, for_replicas in zip(*metrics.waits(timeline, warmup_steps), strict=True)
        ],
    }


def of_loader(loader: Loader) -> dict[str, Any]:
    """Of a script's training loop, from the totals that the probe kept."""
    others_s = loader.pause_s + loader.compile_s + loader.between_s
    earlier = [each for each in loader.totals if each[0] < loader.steps]
    totals = [(0, 0, 0, 0), *earlier, (loader.steps, loader.input_wait_s, loader.step_s, others_s)]
    steps, waiting, stepping, others = np.diff(np.array(totals), axis=0).T
    return {
        "steps": steps.astype(int).tolist(),
        "ms": _rounded(1000 * (waiting + stepping + others)),
        "input_wait_ms": _rounded(1000 * waiting),
        "other_ms": _rounded(1000 * others),
    }


def _rounded(milliseconds: Array) -> list[float]:
    """To a tenth of a microsecond, which keeps a file short."""
    return list(np.round(milliseconds, 4).tolist())
