"""The device's idle time, from the few steps that the probe ran under a profiler."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from feedbench.analysis import kernels
from feedbench.analysis.script.records import Process, Run
from feedbench.capture import traces
from feedbench.errors import FeedbenchError
from feedbench.report.findings import INPUT_BOUND_FROM
from feedbench.report.profile.finding import NotChecked

# Figures, or why there are none. A trace is read once, since its folder does not last.
_read: WeakKeyDictionary[Process, dict[str, Any] | str] = WeakKeyDictionary()


def figures(process: Process) -> dict[str, Any] | None:
    """The fractions are all of the same steps."""
    found = _figures_or_reason(process)
    return None if isinstance(found, str) else found


def is_on_cuda(process: Process) -> bool:
    return bool((process.sections.get("device") or {}).get("on_cuda"))


def hides_the_wait(process: Process) -> dict[str, Any] | None:
    """The figures, if the GPU had work queued during most of the host's wait for batches."""
    found = figures(process)
    at_edges_s = sum(each.edge_wait_s for each in process.training)  # which a window may miss
    if not found or at_edges_s >= INPUT_BOUND_FROM * process.loop_s:
        return None
    host, idle = found["host_wait_fraction"], found["idle_for_input_fraction"]
    return found if host >= INPUT_BOUND_FROM > idle and idle < host / 2 else None


def unseen(run: Run) -> Iterator[NotChecked]:
    ranks: dict[str, list[int]] = {}
    for process in run.ranks:
        if isinstance(reason := _figures_or_reason(process), str):
            ranks.setdefault(reason, []).append(process.rank)
    for reason, some in ranks.items():
        which = "" if len(some) == len(run.ranks) else f" on rank {', '.join(map(str, some))}"
        yield NotChecked(f"device idle time{which}, since {reason}")


def _figures_or_reason(process: Process) -> dict[str, Any] | str:
    if process not in _read:
        window = process.sections.get("device") or {"skipped": "no profiler could be attached"}
        if "device" not in process.sections and not {"torch", "tensorflow"} & {*process.imported}:
            window = {"skipped": "the script used neither PyTorch nor TensorFlow"}
        _read[process] = window.get("skipped") or _from_trace(window)
    return _read[process]


def _from_trace(window: dict[str, Any]) -> dict[str, Any] | str:
    try:
        reading = traces.load(Path(window["folder"]))
    except traces.NoGpuEvents:
        return "the profiler recorded no work on a GPU, as happens without CUPTI or under Nsight"
    except FeedbenchError:
        return "the profiler's trace could not be read"
    if reading.lost_events:
        return "the profiler lost some of the GPU's events"
    by_gpu = []
    for gpu in reading.gpus:
        each = zip(gpu.steps, kernels.by_step(gpu), strict=True)
        # The first step began before the recording, and the last was cut short.
        whole = (time for step, time in each if step and step <= window["marks"])
        by_gpu.append((kernels.total(whole), gpu.device_name))
    time, name = max(by_gpu, key=lambda each: each[0].compute_us)
    if not time.span_us:
        return "the profiled steps ran nothing on a GPU"
    return {
        "idle_fraction": time.idle_us / time.span_us,
        "idle_for_input_fraction": time.loader_us / time.span_us,
        "host_wait_fraction": min(1.0, window["wait_s"] / window["seconds"]),
        "steps": window["steps"],
        "name": name,
    }
