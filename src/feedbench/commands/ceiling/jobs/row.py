"""Measures one row. Its process is new, so that its first step is a real one."""

import math
import statistics
import traceback
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import numpy as np

from feedbench.commands.ceiling.jobs.timer import StepTimer
from feedbench.commands.ceiling.rows import CeilingRow, FirstStep, LayerTime
from feedbench.errors import FeedbenchError
from feedbench.jobs import job

_WARM_S, _STEPS_S, _FORWARD_S, _LAYER_S = 0.2, 1.0, 0.4, 0.01
_LONG_STEP_S, _SHORT_LAYER_S = 0.5, 0.03
_ROUNDS, _UNSTEADY = 5, 1.5
_STEPS_FOR_ALL_PARTS = 9
_LONGEST_CAUSE = 200


@dataclass(frozen=True)
class RowJob:
    """Returns its row with the figures filled in."""

    row: CeilingRow
    stored: Path
    seconds: float  # its share of the budget. Past that, it takes fewer steps and times no layers.

    def run(self, context: job.Context) -> CeilingRow:
        end, context.heartbeat.timing = monotonic() + self.seconds, True
        return _measured(self.row, StepTimer(self.row, self.stored, context), end)


def _measured(row: CeilingRow, timer: StepTimer, end: float) -> CeilingRow:
    model_step, losses = timer.model_step, []
    build_s = timer.seconds(lambda: model_step.build(timer.model))
    model_step.place(batch := timer.batch(row.batch_size))
    build_s += timer.seconds(model_step.trace)
    at_rest = timer.memory()
    first_s = timer.seconds(lambda: losses.append(model_step.step()))
    kind, row.device_name = model_step.ran_on()
    if kind != row.device_kind:
        raise FeedbenchError(f"it ran on {kind}, not on {row.device_kind}, so its time is left out")

    timer.memory()  # compiling and autotuning have a peak of their own
    steps = timer.repeated(model_step.step, 1, _WARM_S)
    has_time = monotonic() + _STEPS_FOR_ALL_PARTS * steps[-1] < end
    if steps[-1] < _LONG_STEP_S:
        steps = timer.repeated(model_step.step, 3, _STEPS_S)
    else:  # the first was warm-up enough
        steps += timer.repeated(model_step.step, 2 if has_time else 1, 0)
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

    timer.seconds(model_step.forward)
    forwards = timer.repeated(model_step.forward, 2 if has_time else 1, _FORWARD_S)
    if (forward_s := statistics.fmean(forwards)) < step_s:
        row.forward_ms, row.backward_ms = 1000 * forward_s, 1000 * (step_s - forward_s)
    else:
        row.notes.append("its forward pass timed no shorter than its step, so neither is shown")

    compile_s = max(0, first_s - step_s)
    row.first_step = FirstStep(build_s, compile_s, step_s, None, model_step.input_pipeline)
    with _optional(row, "its input"):
        row.first_step.input_s = model_step.first_input_s(timer.work(row.batch_size))
    if not row.compiled:  # a compiler leaves no layers to tell apart
        with _optional(row, "its layers"):
            row.layers = _layers(timer, end if has_time else 0)
    if timer.model.reads_sequences:
        row.notes.append(f"its batch has {batch['x'].shape[1]:,} frames, near an epoch's mean")
        if row.on_gpu and row.framework == "tensorflow":
            row.notes.append("its CTC loss runs on the CPU")
    return row


def _layers(timer: StepTimer, end: float) -> list[LayerTime]:
    def require_time() -> None:
        if monotonic() > end:
            raise job.Unsupported("its share of the budget ran out. Raise --budget")

    require_time()
    known, times = dict[Hashable, float](), dict[str, LayerTime]()
    for call in timer.model_step.layer_calls():
        if call.key not in known:
            require_time()
            known[call.key] = _least_s(timer, call.prepared())
        entry = times.setdefault(call.title, LayerTime(call.title, 0, 0.0))
        entry.count += 1
        entry.ms += 1000 * known[call.key]
    return sorted(times.values(), key=lambda each: -each.ms)


def _least_s(timer: StepTimer, call: Callable[[], object]) -> float:
    """Returns a call's shortest time. With so few runs, one disturbance would decide a mean."""
    least_s = min(timer.repeated(call, 2, 0))
    return min(least_s, *timer.repeated(call, 3, _LAYER_S)) if least_s < _SHORT_LAYER_S else least_s


@contextmanager
def _optional(row: CeilingRow, part: str) -> Iterator[None]:
    """Turns a failure in the block into a note, since the step's figures are worth having."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        is_plain = isinstance(error, FeedbenchError)
        cause = str(error) if is_plain else f"{type(error).__name__}: {error}"[:_LONGEST_CAUSE]
        row.notes.append(f"{part} could not be timed: {' '.join(cause.split())}")
