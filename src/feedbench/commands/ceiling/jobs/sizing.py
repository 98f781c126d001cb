"""Times a model at small batches, to tell what a larger one would cost a CPU."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.commands.ceiling.jobs.model_step import batch_for
from feedbench.commands.ceiling.jobs.timer import StepTimer
from feedbench.commands.ceiling.rows import CeilingRow
from feedbench.jobs import job

_FIRST_SIZE = 2  # batch normalisation may refuse 1
_SHORT_S, _LONG_S = 0.2, 2.0
_CLEAR_GROWTH = 2.5  # until the step has grown this much, it is mostly the update of the weights


@dataclass(frozen=True)
class StepCost:
    batch_size: int
    step_s: float
    peak_bytes: float


@dataclass(frozen=True)
class CostLine:
    """The costs of a step at two batch sizes."""

    small: StepCost
    larger: StepCost

    def at(self, batch_size: int) -> StepCost:
        """Extrapolates the cost to a batch size, within bounds that keep noise from deciding it."""
        small, known = self.small, self.larger
        apart, further = known.batch_size - small.batch_size, batch_size - known.batch_size
        mean_s = known.step_s / known.batch_size
        slope_s = min(max((known.step_s - small.step_s) / apart, mean_s / 4), mean_s)
        slope_bytes = max(0, known.peak_bytes - small.peak_bytes) / apart
        return StepCost(
            batch_size, known.step_s + further * slope_s, known.peak_bytes + further * slope_bytes
        )


@dataclass(frozen=True)
class SizingJob:
    """Times a step at growing batch sizes, until its growth is clear."""

    row: CeilingRow  # with the largest batch size that is of interest
    stored: Path

    def run(self, context: job.Context) -> CostLine:
        timer = StepTimer(self.row, self.stored, context)
        timer.model_step.build(timer.model)
        first = last = _cost(timer, _FIRST_SIZE)
        enough_s = min(max(_SHORT_S, _CLEAR_GROWTH * first.step_s), _LONG_S)
        while last is first or (last.step_s < enough_s and last.batch_size < self.row.batch_size):
            growth = 8 if last.step_s < _SHORT_S else 4 if last.step_s < _LONG_S / 2 else 2
            last = _cost(timer, min(last.batch_size * growth, self.row.batch_size))
        return CostLine(first, last)


def _cost(timer: StepTimer, batch_size: int) -> StepCost:
    timer.model_step.place(batch_for(timer.work, batch_size))
    first_s = timer.seconds(timer.model_step.step)
    step_s = min(first_s, *timer.repeated(timer.model_step.step, 1, _SHORT_S))
    return StepCost(batch_size, step_s, (timer.memory() or (0, 0))[1])
