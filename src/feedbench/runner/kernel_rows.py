"""A cuda row's idle time, from the kernels of its profiled window.

The window gives the time in compute kernels for a unit of load. The wall time is the timed run's,
which has the epoch boundaries in it, and neither the profiler's overhead nor queues that filled
while the profiler started.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from feedbench.analysis import kernels
from feedbench.analysis.metrics import Measurement
from feedbench.runner.side_jobs import Profiled

METHOD = "kernels"
_PARTS = ("span", "compute", "copy", "decoding", "communication", "idle")
_HOST_STATES = ("loader", "launch", "sync", "other")


def by_kernels(timed: Measurement, load: float, windows: Sequence[Profiled]) -> Measurement:
    """`load` is that of one replica's timed batches."""
    compute_s = sum(gpu.compute_us for window in windows for gpu in window.gpus) / 1e6
    busy_s = load * compute_s / sum(window.load for window in windows)
    # Kernels run only within the steps, so more than their time could only be the window's noise.
    idle = max(timed.idle_fraction, 1 - busy_s / timed.wall_s)
    waits = timed.input_wait_fraction + timed.replica_wait_fraction
    return replace(timed, idle_fraction=idle, other_idle_fraction=max(0.0, idle - waits))


def described(windows: Sequence[Profiled]) -> dict[str, Any]:
    gpus, steps = [gpu for window in windows for gpu in window.gpus], windows[0].steps
    whole = vars(kernels.total(gpus))
    return {
        "steps": steps,
        **{f"{n}_ms": whole[f"{n}_us"] / 1000 / steps / len(gpus) for n in _PARTS + _HOST_STATES},
        "compute_ms_by_gpu": [gpu.compute_us / 1000 / steps for gpu in gpus],
    }
