"""Keeps a CPU from being given a step that it cannot finish or hold."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from feedbench.commands.ceiling.jobs.sizing import CostLine, SizingJob, StepCost
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.jobs.job import Unsupported
from feedbench.jobs.runner import JobFailed, OutOfTime
from feedbench.machine import memory
from feedbench.units import size_text

_NEEDS_NO_TRIAL = 4
# A row's time in steps: the first, two timed and the forward pass; or with all its parts.
_FEWEST_STEPS, _ALL_STEPS = 4, 14
_MEMORY_SHARE = 0.8
_FAULTS = (Unsupported, OutOfTime, JobFailed)

RunJob = Callable[[str, CeilingRow, SizingJob], CostLine]  # the string is a title


class Sizer:
    """Fits one workload's rows on the CPU to its memory, and to `share_s` seconds each."""

    def __init__(
        self, rows: Sequence[CeilingRow], stored: Path, run_job: RunJob, share_s: float
    ) -> None:
        self._rows, self._stored, self._run_job, self._share_s = rows, stored, run_job, share_s
        self._largest = max((row.batch_size for row in rows), default=0)
        self._trials: dict[tuple[object, ...], CostLine | Exception] = {}

    def shrunk(self, row: CeilingRow) -> CeilingRow:
        """Returns the row at a batch size that fits. All get one size, so that they compare."""
        if (usual := row.batch_size) <= _NEEDS_NO_TRIAL or self._fitting_size == usual:
            return row
        cost, free = self._trial(row).at(usual), memory.room().free
        if _is_too_large(cost, free):
            cause = _memory_need(cost, free)
        else:
            cause = f"a step would take about {cost.step_s:,.1f} s. --batch-size overrides this"
        note = f"smaller than the usual {usual:,}, at which {cause}"
        return replace(row, batch_size=self._fitting_size, notes=[note])

    def like_the_cpu(self, row: CeilingRow) -> CeilingRow:
        """Returns a row on an OpenCL device that is the CPU, at the CPU's own rows' batch size."""
        if row.batch_size <= _NEEDS_NO_TRIAL or self._fitting_size in (0, row.batch_size):
            return row
        note = f"smaller than the usual {row.batch_size:,}, as on the CPU"
        return replace(row, batch_size=self._fitting_size, notes=[note])

    def require_room(self, row: CeilingRow, seconds: float) -> None:
        """Raises Unsupported if the row would outrun the memory or these seconds."""
        if row.batch_size > _NEEDS_NO_TRIAL:
            cost = self._trial(row).at(row.batch_size)
            if cause := refusal(cost, seconds, memory.room().free):
                raise Unsupported(cause)

    @cached_property
    def _fitting_size(self) -> int:
        trials = []
        for row in self._rows:
            with suppress(*_FAULTS):  # which is reported in that row's turn
                trials.append(self._trial(row))
        return fitted(trials, self._largest, self._share_s, memory.room().free)

    def _trial(self, row: CeilingRow) -> CostLine:
        if (key := (row.framework, row.layout, row.precision)) not in self._trials:
            work = SizingJob(replace(row, compiled=False, batch_size=self._largest), self._stored)
            title = f"Trying {row.workload} in {row.framework_title} at small batches"
            try:
                self._trials[key] = self._run_job(title, row, work)
            except _FAULTS as cause:
                self._trials[key] = cause
        if isinstance(trial := self._trials[key], Exception):
            raise trial
        return trial


def refusal(cost: StepCost, seconds: float, free_bytes: int) -> str | None:
    """Returns why a row with such steps cannot be run, or None if it can."""
    if _is_too_large(cost, free_bytes):
        return f"{_memory_need(cost, free_bytes)}. Use a smaller --batch-size"
    if cost.step_s * _FEWEST_STEPS > seconds:
        return (
            f"a step would take about {cost.step_s:,.1f} s, and the budget leaves {seconds:,.0f} s "
            f"for {_FEWEST_STEPS} of them. Use a smaller --batch-size, or raise --budget"
        )
    return None


def fitted(trials: Sequence[CostLine], size: int, seconds: float, free_bytes: int) -> int:
    """Returns `size`, or else the largest power of two below it at which a whole row fits."""
    while size > _NEEDS_NO_TRIAL and any(
        _is_too_large(cost, free_bytes) or cost.step_s * _ALL_STEPS > seconds
        for cost in (trial.at(size) for trial in trials)
    ):
        size = 1 << ((size - 1).bit_length() - 1)
    return size


def _is_too_large(cost: StepCost, free_bytes: int) -> bool:
    return cost.peak_bytes > _MEMORY_SHARE * free_bytes


def _memory_need(cost: StepCost, free_bytes: int) -> str:
    return f"it would need about {size_text(cost.peak_bytes)}, and {size_text(free_bytes)} is free"
