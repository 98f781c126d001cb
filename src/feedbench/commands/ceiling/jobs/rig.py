"""What the jobs of `ceiling` share: a row's Subject, its batch, and its clock."""

import gc
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from feedbench.commands.ceiling.model_step import Subject, Switches, resident
from feedbench.commands.ceiling.result import CeilingRow
from feedbench.data.source import Array
from feedbench.jobs import job
from feedbench.machine.gpus import hide_all_but
from feedbench.workloads.layout import synthetic_batches
from feedbench.workloads.workload import Workload, resized


class Rig:
    def __init__(self, row: CeilingRow, stored: Path, context: job.Context) -> None:
        resident.volunteer_for_oom_killer()
        self.kind, _, index = row.device.partition(":")
        if index:
            hide_all_but(int(index))
        self._work: Workload = job.fetch(stored)
        self._beat = context.heartbeat.beat
        lowered: dict[str, Any] = {"layout": row.layout, "xla": row.compiled}
        lowered["precision"] = "float32" if row.precision == "tf32" else row.precision
        self.model = replace(self._work.model, **lowered)
        switches = Switches(row.layout, row.precision, row.compiled, row.autotune)
        self.subject: Subject
        if row.framework == "torch":
            from feedbench.commands.ceiling.model_step.in_torch import InTorch

            self.subject = InTorch(self.kind, switches, context.folder)
        else:
            from feedbench.commands.ceiling.model_step.in_tensorflow import InTensorFlow

            self.subject = InTensorFlow(self.kind, switches, self._work.recipe.dtype)

    def work(self, batch_size: int) -> Workload:
        """Tiled, if the source is smaller than a batch."""
        return replace(resized(self._work, max(len(self._work), batch_size)), batch_size=batch_size)

    def batch(self, batch_size: int) -> dict[str, Array]:
        """Where lengths vary, the batch whose padded length is nearest an epoch's mean."""
        batches = synthetic_batches(self.work(batch_size), 0, 1)
        sizes = np.array([batch["x"].size for batch in batches])
        return batches[int(np.argmin(abs(sizes - sizes.mean())))]

    def memory(self) -> tuple[int, int] | None:
        """Bytes in use now, and the most since the last call."""
        gc.collect()  # now, and not in a timed step
        return self.subject.gpu_bytes() if self.kind == "cuda" else resident.now_and_most()

    def seconds(self, call: Callable[[], object]) -> float:
        self._beat()
        began = monotonic()
        call()
        return monotonic() - began

    def repeated(self, call: Callable[[], object], least: int, span_s: float) -> list[float]:
        """At least `least` times, and until `span_s` is filled."""
        times, end = list[float](), monotonic() + span_s
        while len(times) < least or monotonic() < end:
            times.append(self.seconds(call))
        return times
