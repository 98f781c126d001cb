"""Samples NVML while steps are timed. The samples describe a run and decide no figure."""

import statistics
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pynvml

from feedbench.machine.gpus import ask, visible_handles

_PERIOD_S = 0.1  # ten readings in the shortest repeat
# The reasons that slow a busy GPU. The others say that it is idle, or that its clocks are set.
_THROTTLES = {
    pynvml.nvmlClocksThrottleReasonSwPowerCap: "power cap",
    pynvml.nvmlClocksThrottleReasonHwSlowdown: "hardware slowdown",
    pynvml.nvmlClocksThrottleReasonSwThermalSlowdown: "temperature",
    pynvml.nvmlClocksThrottleReasonHwThermalSlowdown: "temperature",
    pynvml.nvmlClocksThrottleReasonHwPowerBrakeSlowdown: "power brake",
}


@dataclass
class GpuSamples:
    """GpuSamples are one GPU's readings. A list stays empty if the driver does not answer."""

    utilisation: list[float] = field(default_factory=list)
    sm_clock_mhz: list[int] = field(default_factory=list)
    memory_clock_mhz: list[int] = field(default_factory=list)
    throttled_by: list[str] = field(default_factory=list)
    other_processes: list[int] = field(default_factory=list)

    def take(self, handle: Any) -> None:
        if rates := ask(pynvml.nvmlDeviceGetUtilizationRates, handle):
            self.utilisation.append(rates.gpu / 100)
        if clock := ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM):
            self.sm_clock_mhz.append(clock)
        if clock := ask(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM):
            self.memory_clock_mhz.append(clock)
        reasons = ask(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle) or 0
        self.throttled_by += [name for bit, name in _THROTTLES.items() if reasons & bit]
        # Counted, not matched: in a container, NVML gives the host's process ids.
        if running := ask(pynvml.nvmlDeviceGetComputeRunningProcesses, handle):
            self.other_processes.append(len(running) - 1)


def summary(repeats: Sequence[GpuSamples]) -> dict[str, Any]:
    """Returns the means and extremes of one GPU's samples over all repeats."""

    def over_all(name: str, reduce: Callable[[list[Any]], Any]) -> Any:
        values = [value for samples in repeats for value in getattr(samples, name)]
        return reduce(values) if values else None

    return {
        "utilisation": over_all("utilisation", statistics.fmean),
        "sm_clock_mhz": over_all("sm_clock_mhz", statistics.fmean),
        "lowest_sm_clock_mhz": over_all("sm_clock_mhz", min),
        "memory_clock_mhz": over_all("memory_clock_mhz", statistics.fmean),
        "throttled_by": over_all("throttled_by", lambda names: sorted(set(names))) or [],
        "other_processes": over_all("other_processes", max),
    }


@contextmanager
def watching(gpus: Sequence[int], is_timed: Callable[[], bool]) -> Iterator[list[GpuSamples]]:
    """Samples these GPUs, numbered as in CUDA, until the block ends and the samples are whole."""
    if not gpus:
        yield []
        return
    samples, stop = [GpuSamples() for _ in gpus], threading.Event()

    def sample() -> None:
        with visible_handles() as handles:
            has_ended = False
            while not has_ended:  # so that even a run that is shorter than the period is sampled
                has_ended = stop.wait(_PERIOD_S)
                for gpu, own in zip(gpus, samples, strict=True):
                    if is_timed() and gpu < len(handles):
                        own.take(handles[gpu])

    thread = threading.Thread(target=sample, name="feedbench-nvml", daemon=True)
    thread.start()
    try:
        yield samples
    finally:
        stop.set()
        thread.join()
