"""Sets up a row's model in a job, and measures the time and the memory of calls to it."""

import ctypes
import gc
import math
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.commands.ceiling.jobs.model_step import ModelStep
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.devices import opencl
from feedbench.jobs import job
from feedbench.machine.gpus import hide_all_but
from feedbench.workloads.workload import Workload

_SELF = Path("/proc/self")


class StepTimer:
    """Holds a row's ModelStep, and times calls within `seconds`.

    Compiling counts against those only if they are `strict`.
    """

    def __init__(
        self,
        row: CeilingRow,
        stored: Path,
        context: job.Context,
        seconds: float = math.inf,
        strict: bool = False,
    ) -> None:
        self._end, self._is_strict, self._compile_s = monotonic() + seconds, strict, 0.0
        # If memory runs out before the parent notices, this process goes and not the user's others.
        with suppress(OSError):
            (_SELF / "oom_score_adj").write_text("1000")
        if row.on_cuda:
            hide_all_but(row.device_index)
        self.work: Workload = job.fetch(stored)
        self._on_cpu, self._beat = row.device == "cpu", context.heartbeat.beat
        lowered: dict[str, Any] = {"layout": row.layout, "xla": row.compiled}
        lowered["precision"] = "float32" if row.precision == "tf32" else row.precision
        self.model = replace(self.work.model, **lowered)
        self.model_step: ModelStep
        if row.on_opencl:
            device = opencl.start(row.device_index)
            from feedbench.commands.ceiling.jobs.in_tinygrad import TinygradStep

            self.model_step = TinygradStep(device, context.heartbeat)
        elif row.framework == "torch":
            from feedbench.commands.ceiling.jobs.in_torch import TorchStep

            self.model_step = TorchStep(row, context.folder)
        else:
            from feedbench.commands.ceiling.jobs.in_tensorflow import TensorFlowStep

            self.model_step = TensorFlowStep(row, self.work.recipe.dtype)

    def memory(self) -> tuple[int, int] | None:
        """Returns the bytes in use now and the most since the last call, if they can be known."""
        gc.collect()  # now, and not in a timed step
        return _resident_bytes() if self._on_cpu else self.model_step.gpu_bytes()

    def seconds(self, call: Callable[[], object]) -> float:
        self._beat()
        began = monotonic()
        call()
        return monotonic() - began

    def has_time(self, seconds: float) -> bool:
        """Returns whether there is time for this much work, and for compiling it."""
        return monotonic() + seconds + self._compile_s < self._end

    def require_time(self, seconds: float = 0) -> None:
        if not self.has_time(seconds):
            raise job.Unsupported("its share of the budget ran out. Raise --budget")

    def allow_for_compiling(self, first_s: float, later_s: float) -> None:
        """Notes what a first call took beyond a later one."""
        if self._is_strict:  # a call that outran the budget would lose the whole row
            self._compile_s = max(self._compile_s, first_s - later_s)
        else:
            self._end += max(0, first_s - later_s)

    def repeated(self, call: Callable[[], object], least: int, span_s: float) -> list[float]:
        """Times a call at least `least` times, and until `span_s` is filled."""
        times, end = list[float](), monotonic() + span_s
        while len(times) < least or monotonic() < end:
            times.append(self.seconds(call))
        return times


def _resident_bytes() -> tuple[int, int] | None:
    """Returns resident memory now and at its most since the last call, if the kernel has it.

    On a CPU it stands in for an allocator's figures.
    """
    try:
        most = _status("VmHWM")
        with suppress(AttributeError):  # only glibc keeps freed pages, and can give them back
            ctypes.CDLL(None).malloc_trim(0)
        (_SELF / "clear_refs").write_text("5")
        return _status("VmRSS"), most
    except (OSError, IndexError):
        return None


def _status(key: str) -> int:
    return 1024 * int(re.findall(rf"{key}:\s*(\d+)", (_SELF / "status").read_text())[0])
