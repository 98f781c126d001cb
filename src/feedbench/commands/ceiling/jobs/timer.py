"""Sets up a row's model in a job, and measures the time and the memory of calls to it."""

import ctypes
import gc
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from feedbench.commands.ceiling.jobs.model_step import ModelStep
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.data.source import Array
from feedbench.jobs import job
from feedbench.machine.gpus import hide_all_but
from feedbench.workloads.layout import synthetic_batches
from feedbench.workloads.workload import Workload, resized

_SELF = Path("/proc/self")


class StepTimer:
    """Holds a row's ModelStep, makes its batches, and times calls."""

    def __init__(self, row: CeilingRow, stored: Path, context: job.Context) -> None:
        # If memory runs out before the parent notices, this process goes and not the user's others.
        with suppress(OSError):
            (_SELF / "oom_score_adj").write_text("1000")
        if row.on_gpu:
            hide_all_but(row.gpu_index)
        self._work: Workload = job.fetch(stored)
        self._on_gpu, self._beat = row.on_gpu, context.heartbeat.beat
        lowered: dict[str, Any] = {"layout": row.layout, "xla": row.compiled}
        lowered["precision"] = "float32" if row.precision == "tf32" else row.precision
        self.model = replace(self._work.model, **lowered)
        self.model_step: ModelStep
        if row.framework == "torch":
            from feedbench.commands.ceiling.jobs.in_torch import TorchStep

            self.model_step = TorchStep(row, context.folder)
        else:
            from feedbench.commands.ceiling.jobs.in_tensorflow import TensorFlowStep

            self.model_step = TensorFlowStep(row, self._work.recipe.dtype)

    def work(self, batch_size: int) -> Workload:
        """Returns the workload at this batch size, tiled if the source is smaller than a batch."""
        return replace(resized(self._work, max(len(self._work), batch_size)), batch_size=batch_size)

    def batch(self, batch_size: int) -> dict[str, Array]:
        """Returns a batch. Where lengths vary, its padded length is nearest an epoch's mean."""
        batches = synthetic_batches(self.work(batch_size), 0, 1)
        sizes = np.array([batch["x"].size for batch in batches])
        return batches[int(np.argmin(abs(sizes - sizes.mean())))]

    def memory(self) -> tuple[int, int] | None:
        """Returns the bytes in use now and the most since the last call, if they can be known."""
        gc.collect()  # now, and not in a timed step
        return self.model_step.gpu_bytes() if self._on_gpu else _resident_bytes()

    def seconds(self, call: Callable[[], object]) -> float:
        self._beat()
        began = monotonic()
        call()
        return monotonic() - began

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
