"""Plans how long each epoch is and how many are timed, so that the run fits its time budget."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

FEWEST_STEPS = 20  # an epoch, so that its boundary weighs no more than it would in a real job
SHORT_EPOCH_STEPS = 5  # where the choice is between this and leaving rows out
SHORTEST_REPEAT_S = 1.0  # in less, one hiccup of the scheduler would decide the figure
_FEWEST_TIMED_STEPS = 40
_WINDOW_IN_PREFETCH_DEPTHS = 10
# Costs are estimates, and longer epochs are not worth the risk of losing a repeat or a row.
_SHARE_FOR_LONG_EPOCHS, _SHARE_FOR_THE_WINDOW, _SHARE_FOR_EVERY_ROW = 0.75, 0.95, 0.85
_LOOP_S, _QUICKEST_S = 0.0005, 0.00005  # the host's own time in each step: usual, and least


@dataclass(frozen=True)
class EpochPlan:
    """The length of an epoch on one number of GPUs, and how many are timed."""

    gpus: int
    steps: int
    samples: int
    timed_epochs: int
    extent: str  # whole, tiled or subset


@dataclass(frozen=True)
class RepeatCost:
    """The seconds that one pipeline is expected to take, from a short run on one replica."""

    fixed_s: float  # to start and end a repeat
    filling_batch_s: float  # in the first epoch
    batch_s: float
    step_s: float  # the device's own
    depth: int  # batches held ready
    shares_cores: bool  # whether the steps run on the pipeline's cores
    shares_batch: bool = False  # whether the replicas split the trial's batch between them
    cores: int = 1
    least_s: float = 0  # that a repeat must time
    margin: float = 1  # by which the device's step may turn out shorter than in its trial
    warms_up: bool = True  # an emulated step on batches that are in place has nothing to warm
    settling_epochs: int = 0  # that are run after the warm-up, and are not timed either

    def own(self, epoch: EpochPlan) -> EpochPlan:
        """Returns the plan for this pipeline, which times more epochs if it is quick."""
        if not self.least_s:
            return epoch
        steps = epoch.steps if self.warms_up else min(epoch.steps, SHORT_EPOCH_STEPS)
        # A short run overstates a batch's cost, and a repeat that is too short is run again.
        input_s = self.batch_s * max(1, epoch.gpus / self.cores) / 2
        quickest_s = self._share(epoch) * max(self.step_s / self.margin, input_s)
        timed = math.ceil(self.least_s / max(quickest_s, _QUICKEST_S) / steps) if quickest_s else 1
        fewest = epoch.timed_epochs if self.warms_up else 1
        return replace(epoch, steps=steps, timed_epochs=max(fewest, timed))

    def repeat_s(self, epoch: EpochPlan) -> float:
        share, epoch = self._share(epoch), self.own(epoch)
        later = self.settling_epochs + epoch.timed_epochs

        def each_step(batch_s: float) -> float:
            input_s = share * batch_s * epoch.gpus  # the replicas share the host
            step_s = share * self.step_s
            if self.shares_cores:
                return input_s + step_s * epoch.gpus
            return _LOOP_S + (max(input_s, step_s) if self.depth else input_s + step_s)

        steps_s = each_step(self.filling_batch_s) + later * each_step(self.batch_s)
        return self.fixed_s * math.sqrt(epoch.gpus) + epoch.steps * steps_s

    def _share(self, epoch: EpochPlan) -> float:
        return 1 / epoch.gpus if self.shares_batch else 1


@dataclass(frozen=True)
class Planner:
    """Chooses the epochs for each number of GPUs."""

    source_samples: int
    batch_size: int
    gpus: Sequence[int]
    tile: bool
    timed_epochs: int | None  # None leaves it to the plan
    shares_batch: bool = False
    is_strict: bool = False  # whether the run ends at its budget, with rows that did not run

    def fit(self, costs: Sequence[RepeatCost], repeats: float, seconds: float) -> list[EpochPlan]:
        """Returns the longest epochs that fit, or else the shortest that still mean something."""
        window = wanted_window(costs)

        def fits(share: float, rounds: float = repeats) -> bool:
            return rounds * round_s(costs, self.epochs(longest, window)) <= share * seconds

        longest = max(FEWEST_STEPS, self.source_samples // self.batch_size)
        while longest > FEWEST_STEPS and not fits(_SHARE_FOR_LONG_EPOCHS):
            longest = max(FEWEST_STEPS, longest * 9 // 10)
        while window > FEWEST_STEPS and not fits(_SHARE_FOR_THE_WINDOW):
            window = max(FEWEST_STEPS, window - FEWEST_STEPS)
        if self.is_strict and not fits(_SHARE_FOR_EVERY_ROW, rounds=1):
            # A short epoch is a short warm-up, which leaves the time for the steps that count.
            longest = SHORT_EPOCH_STEPS
            while window > longest and not fits(_SHARE_FOR_EVERY_ROW, rounds=1):
                window -= longest
        return self.epochs(longest, window)

    def epochs(self, longest: int, window: int) -> list[EpochPlan]:
        plans = []
        for gpus in self.gpus:
            global_batch = self.batch_size * (1 if self.shares_batch else gpus)
            whole = self.source_samples // global_batch
            steps = min(longest, max(whole, FEWEST_STEPS) if self.tile else whole)
            extent = "whole" if steps == whole else "tiled" if steps > whole else "subset"
            timed = self.timed_epochs or math.ceil(window / steps)
            plans.append(EpochPlan(gpus, steps, steps * global_batch, timed, extent))
        return plans


def wanted_window(costs: Sequence[RepeatCost]) -> int:
    return window_for(max((cost.depth for cost in costs), default=0))


def window_for(depth: int) -> int:
    """Returns enough timed steps that the batches prefetched before them hardly count."""
    return max(_FEWEST_TIMED_STEPS, _WINDOW_IN_PREFETCH_DEPTHS * depth)


def round_s(costs: Sequence[RepeatCost], epochs: Sequence[EpochPlan]) -> float:
    """Returns the seconds that one repeat of every row is expected to take."""
    return sum(cost.repeat_s(epoch) for cost in costs for epoch in epochs)
