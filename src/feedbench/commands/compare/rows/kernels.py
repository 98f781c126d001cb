"""A cuda row's idle time, from the kernels of its profiled window.

The window gives the time in compute kernels for a unit of load. The wall time is the timed run's,
which has the epoch boundaries in it, and neither the profiler's overhead nor queues that filled
while the profiler started.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from feedbench.commands.compare.jobs.side import Profiled
from feedbench.commands.compare.labels import label_with_count
from feedbench.commands.compare.result import SYNTHETIC, Row
from feedbench.timing.metrics import Measurement
from feedbench.traces import kernels

METHOD = "kernels"
TOLERANCE = 0.05  # of wall time
_PARTS = ("span", "compute", "copy", "decoding", "communication", "idle")
_HOST_STATES = ("loader", "launch", "sync", "other")


def idle_fraction(timed: Measurement, load: float, windows: Sequence[Profiled]) -> float:
    """`load` is that of one replica's timed batches."""
    compute_s = sum(gpu.compute_us for window in windows for gpu in window.gpus) / 1e6
    return 1 - load * compute_s / sum(window.load for window in windows) / timed.wall_s


def by_kernels(timed: Measurement, load: float, windows: Sequence[Profiled]) -> Measurement:
    # Kernels run only within the steps, so more than their time could only be the window's noise.
    idle = max(timed.idle_fraction, idle_fraction(timed, load, windows))
    waits = timed.input_wait_fraction + timed.replica_wait_fraction
    return replace(timed, idle_fraction=idle, other_idle_fraction=max(0.0, idle - waits))


def problems(rows: Sequence[Row]) -> list[str]:
    """Why the kernel times of these timed rows cannot be trusted, if they cannot."""
    ceilings = {(row.framework, row.gpus): row for row in rows if row.pipeline == SYNTHETIC}
    return [
        f"{label_with_count(row, rows)} {problem}"
        for row in rows
        for problem in _problems(row, ceilings.get((row.framework, row.gpus)))
    ]


def _problems(row: Row, ceiling: Row | None) -> Iterator[str]:
    if not row.kernels:
        yield "has no whole profile"
        return
    idle, stamped = row.kernels["idle_fraction"], row.kernels["stamped_idle_fraction"]
    if idle < stamped - TOLERANCE:
        yield f"has kernels for {1 - idle:.0%} of the time, in steps that fill {1 - stamped:.0%}"
    elif not ceiling:
        yield "has no synthetic row to be checked against"
    elif ceiling.kernels and row.ceiling_share:
        # The same model runs the same kernels for a sample, so a slower row idles for the rest.
        implied = 1 - row.ceiling_share * (1 - ceiling.kernels["idle_fraction"])
        if abs(idle - implied) > TOLERANCE:
            yield f"idles {idle:.0%} by its kernels, and {implied:.0%} by its wall time"


def described(windows: Sequence[Profiled]) -> dict[str, Any]:
    gpus, steps = [gpu for window in windows for gpu in window.gpus], windows[0].steps
    whole = vars(kernels.total(gpus))
    return {
        "steps": steps,
        **{f"{n}_ms": whole[f"{n}_us"] / 1000 / steps / len(gpus) for n in _PARTS + _HOST_STATES},
        "compute_ms_by_gpu": [gpu.compute_us / 1000 / steps for gpu in gpus],
    }
