"""Measures one row. Its process is new, so that its first step is a real one."""

import math
import statistics
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np

from feedbench.commands.ceiling.jobs import layers
from feedbench.commands.ceiling.jobs.model_step import CudaStep, at_batch_size, batch_for
from feedbench.commands.ceiling.jobs.timer import StepTimer
from feedbench.commands.ceiling.rows import CeilingRow, FirstStep
from feedbench.errors import FeedbenchError
from feedbench.jobs import job
from feedbench.models.losses import difference

if TYPE_CHECKING:
    from feedbench.commands.ceiling.jobs.in_tinygrad import TinygradStep

_WARM_S, _STEPS_S, _FORWARD_S, _LONG_STEP_S = 0.2, 1.0, 0.4, 0.5
_ROUNDS, _UNSTEADY = 5, 1.5
_STEPS_FOR_PARTS, _STEPS_FOR_LAYERS = 7, 4  # about how long they take
# A small batch is learnt in a step or two, and its loss is then only float32's rounding.
_ROUNDING = 1e-5
_LONGEST_CAUSE = 200


@dataclass(frozen=True)
class RowJob:
    """Returns its row with the figures filled in."""

    row: CeilingRow
    stored: Path
    seconds: float  # its share of the budget. Past that, it takes fewer steps and times no layers.
    is_strict: bool
    reference_losses: Sequence[float] = ()

    def run(self, context: job.Context) -> CeilingRow:
        context.heartbeat.timing = True
        row = self.row
        timer = StepTimer(row, self.stored, context, self.seconds, self.is_strict)
        losses = _time_steps(row, timer)
        if expected := self.reference_losses:
            if found := difference(losses[: len(expected)], expected, _ROUNDING):
                raise FeedbenchError(
                    f"{found} as in PyTorch, so its time is left out. Try another OpenCL driver"
                )
            row.check_loss, row.reference_loss = losses[len(expected) - 1], expected[-1]
        _time_parts(row, timer, context.folder)
        return row


def _time_steps(row: CeilingRow, timer: StepTimer) -> list[float]:
    """Fills in the first step and the later ones, and returns their losses."""
    model_step, losses = timer.model_step, []

    def step() -> None:
        losses.append(model_step.step())

    build_s = timer.seconds(lambda: model_step.build(timer.model))
    model_step.place(batch := batch_for(timer.work, row.batch_size))
    if timer.model.reads_sequences:
        row.notes.append(f"its batch has {batch['x'].shape[1]:,} frames, near an epoch's mean")
        if row.on_gpu and row.framework == "tensorflow":
            row.notes.append("its CTC loss runs on the CPU")
    build_s += timer.seconds(model_step.trace)
    at_rest = timer.memory()
    first_s = timer.seconds(step)
    kind, row.device_name = model_step.ran_on()
    if kind != row.device_kind:
        raise FeedbenchError(f"it ran on {kind}, not on {row.device_kind}, so its time is left out")

    timer.memory()  # compiling and autotuning have a peak of their own
    steps = timer.repeated(step, 1, _WARM_S)
    timer.allow_for_compiling(first_s, steps[-1])
    has_time = timer.has_time((2 + _STEPS_FOR_PARTS) * steps[-1])
    if steps[-1] < _LONG_STEP_S:
        steps = timer.repeated(step, 3, _STEPS_S)
    else:  # the first was warm-up enough
        steps += timer.repeated(step, 2 if has_time else 1, 0)
    if at_rest and (in_use := timer.memory()):
        row.extra_memory_bytes = max(0, in_use[1] - at_rest[0] - model_step.late_state_bytes())
    step_s = statistics.fmean(steps)
    row.status, row.steps, row.total_ms = "ok", len(steps), 1000 * step_s
    row.samples_per_s = row.batch_size / step_s
    rounds = np.array_split(steps, min(len(steps), _ROUNDS))
    row.rounds_ms = [1000 * float(each.mean()) for each in rounds]
    if max(row.rounds_ms) > _UNSTEADY * min(row.rounds_ms):
        spread = f"{min(row.rounds_ms):,.4g} to {max(row.rounds_ms):,.4g} ms"
        row.notes.append(f"its steps were unsteady, from {spread}. Is the machine busy?")
    row.first_loss = losses[0] if math.isfinite(losses[0]) else None
    compile_s = max(0, first_s - step_s)
    row.first_step = FirstStep(build_s, compile_s, step_s, None, model_step.input_pipeline)
    return losses


def _time_parts(row: CeilingRow, timer: StepTimer, folder: Path) -> None:
    """Fills in the step's kernels, its two passes, its input and its layers, as time allows."""
    model_step, step_s = timer.model_step, row.step_ms / 1000
    has_time = timer.has_time(_STEPS_FOR_PARTS * step_s)
    if row.on_opencl:
        with _optional(row, "its kernels"):
            timer.require_time(2 * step_s)
            row.kernels = cast("TinygradStep", model_step).kernels()
    with _optional(row, "its forward pass"):
        if row.on_opencl:  # elsewhere it has little to compile
            timer.require_time()
        first_s = timer.seconds(model_step.forward)
        forwards = timer.repeated(model_step.forward, 2 if has_time else 1, _FORWARD_S)
        timer.allow_for_compiling(first_s, forward_s := statistics.fmean(forwards))
        if forward_s < step_s:
            row.forward_ms, row.backward_ms = 1000 * forward_s, 1000 * (step_s - forward_s)
        else:
            row.notes.append("its forward pass timed no shorter than its step, so neither is shown")
    with _optional(row, "its input"):
        assert row.first_step
        work = at_batch_size(timer.work, row.batch_size)
        row.first_step.input_s = model_step.first_input_s(work)
    if row.compiled:  # a compiler leaves no layers to tell apart
        return
    with _optional(row, "its layers"):
        timer.require_time(_STEPS_FOR_LAYERS * step_s)
        row.layers = layers.timed(timer, calls := list(model_step.layer_calls()))
    if row.on_cuda and row.layers:
        with _optional(row, "its convolutions"):
            timer.require_time()
            found = layers.convolutions_among(cast(CudaStep, model_step), calls, folder / "trace")
            for each in row.layers:
                each.convolution = found.get(each.layer)


@contextmanager
def _optional(row: CeilingRow, part: str) -> Iterator[None]:
    """Turns a failure in the block into a note, since the step's figures are worth having."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        is_plain = isinstance(error, FeedbenchError)
        cause = str(error) if is_plain else f"{type(error).__name__}: {error}"[:_LONGEST_CAUSE]
        row.notes.append(f"{part} could not be measured: {' '.join(cause.split())}")
