"""The untimed pass of the equivalence check, on a bounded sample at a small batch."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.cache import isolation
from feedbench.commands.compare.checks import ids, values
from feedbench.commands.compare.checks.problem import Problem
from feedbench.data.source import Array, SampleSource
from feedbench.devices.batches import is_iterable, to_array
from feedbench.devices.handover import Handover, framework_of
from feedbench.jobs import job
from feedbench.pipelines import GraphInput
from feedbench.pipelines._prefetching import prefetches
from feedbench.pipelines._registry import PipelineSpec
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload, resized

LOSS_STEPS = 3
# Batch size and steps an epoch. Decoding and training cost far more for a file than for a row.
_FOR_FILES, _FOR_ARRAYS = (4, 16), (32, 48)


def sample_of(
    work: Workload, world: int, sized: Callable[[Workload, int], Workload] = resized
) -> Workload:
    """Whole global batches, so that even one dropped sample breaks the rule on drops."""
    batch_size, steps = _FOR_FILES if isinstance(work.source, SampleSource) else _FOR_ARRAYS
    steps = -(-steps // world) * world
    # At the full batch's learning rate a small batch diverges, and rounding would decide the loss.
    rate = work.model.learning_rate * batch_size / work.step_time.batch_size
    model = replace(work.model, learning_rate=rate)
    return replace(sized(work, batch_size * steps), batch_size=batch_size, model=model)


@dataclass(frozen=True)
class Pace:
    """How quick the pipeline was in the check. It serves only to plan the run."""

    build_s: float
    sample_s_by_epoch: tuple[float, float]


@dataclass
class Checked:
    problems: list[Problem] = field(default_factory=list)
    worst_error: float = 0
    loss_batches: list[dict[str, Array]] = field(default_factory=list)
    framework: str | None = None  # None for plain arrays, which any framework can take
    uses_session: bool = False
    prefetches: bool = False
    has_cache: bool = False
    pace: Pace | None = None


@dataclass(frozen=True)
class CheckJob:
    spec: PipelineSpec
    sample: Path
    world: int
    framework: str | None = None  # that the batches are handed to

    def run(self, context: job.Context) -> Checked:
        isolation.begin(isolation.Isolation())
        check = _Check(job.fetch(self.sample), self.spec.load(), context.heartbeat)
        check.handover = Handover(self.framework) if self.framework else None
        try:
            check.shuffled_epochs()
            check.outcome.loss_batches = check.take(LOSS_STEPS, shuffle=False)
            if self.world > 1:
                steps = check.work.steps_per_epoch(self.world)
                check.take(steps, rank=self.world - 1, world=self.world, first_epoch=2)
        except _Differs as differs:
            check.outcome.problems += differs.args
        if "tensorflow" in sys.modules and "torch" not in sys.modules:
            check.outcome.framework = "tensorflow"  # even if it hands over plain arrays
        return check.outcome


class _Differs(Exception):
    """Its arguments are the Problems."""


class _Check:
    def __init__(self, work: Workload, build: Callable[..., Any], heart: job.Heartbeat) -> None:
        self.work, self.outcome = work, Checked()
        self._build, self._heartbeat = build, heart
        self.handover: Handover | None = None
        self._moments: list[float] = []  # of the last read: its start, its build, and each batch

    def shuffled_epochs(self) -> None:
        work, steps = self.work, self.work.steps_per_epoch()
        # One batch more than is due shows a pipeline that does not stop.
        batches = self._read(2 * steps + 1, epochs=2)
        delivered = [batch["id"] for batch in batches]
        epochs = [delivered[:steps], delivered[steps : 2 * steps]]
        if len(batches) != 2 * steps:
            raise _Differs(_wrong_length(len(batches), 2 * steps, work.batch_size))
        began, built, *arrivals = self._moments
        ends = built, arrivals[steps - 1], arrivals[-1]
        first_s, second_s = ((end - start) / len(work) for start, end in pairwise(ends))
        self.outcome.pace = Pace(built - began, (first_s, second_s))
        problems = ids.coverage_problems(epochs, len(work), work.batch_size)
        if problems := problems or ids.order_problems(epochs):
            raise _Differs(*problems)
        for step, batch in enumerate(batches):
            self._compare(batch, epoch=step // steps)

    def take(self, steps: int, **keywords: Any) -> list[dict[str, Array]]:
        batches = self._read(steps, **keywords)
        if len(batches) < steps:
            raise _Differs(_wrong_length(len(batches), steps, self.work.batch_size))
        for batch in batches:
            self._compare(batch, keywords.get("first_epoch", 0))
        return batches

    def _read(self, most: int, **keywords: Any) -> list[dict[str, Array]]:
        defaults = {"rank": 0, "world": 1, "shuffle": True, "first_epoch": 0, "epochs": 1}
        isolation.begin(caches := isolation.Isolation())  # so that none is read by a later build
        self._moments = [monotonic()]
        pipeline = self._build(self.work, **defaults | keywords)
        self._moments.append(monotonic())
        if not is_iterable(pipeline):
            kind = type(pipeline).__name__
            raise _Differs(Problem(f"the builder returned {kind}, not an iterable of batches"))
        self.outcome.uses_session = isinstance(pipeline, GraphInput)
        self.outcome.prefetches, batches = prefetches(pipeline), []
        for batch in islice(pipeline, most):
            self._heartbeat.beat()
            self._moments.append(monotonic())
            self.outcome.has_cache = bool(caches.meters)
            if not isinstance(batch, Mapping):
                kind = type(batch).__name__
                raise _Differs(Problem(f"a batch is a {kind}, not a dict of id, x and y"))
            self.outcome.framework = (
                "tensorflow" if self.outcome.uses_session else framework_of(batch.get("x"))
            )
            if self.handover:
                batch = self.handover.of_batch(batch)
            keys = [key for key in layout.columns(self.work) if key in batch]
            batches.append({key: to_array(batch[key]) for key in keys})
            if problem := values.layout_problem(self.work, batches[-1]):
                raise _Differs(problem)
        return batches

    def _compare(self, batch: dict[str, Array], epoch: int) -> None:
        self._heartbeat.beat()
        problem, error = values.content_problem(self.work, batch, epoch)
        self.outcome.worst_error = max(self.outcome.worst_error, error)
        if problem:
            raise _Differs(problem)


def _wrong_length(found: int, due: int, batch_size: int) -> Problem:
    if found > due:
        return Problem(f"it repeats samples: it goes on past the {due} batches that are due")
    return Problem(f"it drops samples: it gave {found} of the {due} batches of {batch_size} due")
