"""A trial at small batches, which tells what a larger one would cost a CPU."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.commands.ceiling.jobs.rig import Rig
from feedbench.commands.ceiling.model_step import Unsupported
from feedbench.commands.ceiling.result import CeilingRow
from feedbench.jobs import job

_FIRST_SIZE = 2  # batch normalisation may refuse 1
_SHORT_S, _LONG_S = 0.2, 2.0
_CLEAR_GROWTH = 2.5  # until the step has grown this much, it is mostly the update of the weights


@dataclass(frozen=True)
class Cost:
    batch_size: int
    step_s: float
    peak_bytes: float


@dataclass(frozen=True)
class Trial:
    small: Cost
    larger: Cost

    def at(self, batch_size: int) -> Cost:
        """Along the line through both, within bounds that keep noise from deciding it."""
        small, known = self.small, self.larger
        apart, further = known.batch_size - small.batch_size, batch_size - known.batch_size
        mean_s = known.step_s / known.batch_size
        slope_s = min(max((known.step_s - small.step_s) / apart, mean_s / 4), mean_s)
        slope_bytes = max(0, known.peak_bytes - small.peak_bytes) / apart
        return Cost(
            batch_size, known.step_s + further * slope_s, known.peak_bytes + further * slope_bytes
        )


@dataclass(frozen=True)
class TrialJob:
    row: CeilingRow  # with the largest batch size that is of interest
    stored: Path

    def run(self, context: job.Context) -> Trial | Unsupported:
        try:
            return self._trial(Rig(self.row, self.stored, context))
        except Unsupported as cause:
            return cause

    def _trial(self, rig: Rig) -> Trial:
        rig.subject.build(rig.model)
        first = last = _cost(rig, _FIRST_SIZE)
        enough_s = min(max(_SHORT_S, _CLEAR_GROWTH * first.step_s), _LONG_S)
        while last is first or (last.step_s < enough_s and last.batch_size < self.row.batch_size):
            growth = 8 if last.step_s < _SHORT_S else 4 if last.step_s < _LONG_S / 2 else 2
            last = _cost(rig, min(last.batch_size * growth, self.row.batch_size))
        return Trial(first, last)


def _cost(rig: Rig, batch_size: int) -> Cost:
    rig.subject.place(rig.batch(batch_size))
    first_s = rig.seconds(rig.subject.step)
    step_s = min(first_s, *rig.repeated(rig.subject.step, 1, _SHORT_S))
    return Cost(batch_size, step_s, (rig.memory() or (0, 0))[1])
