"""The untimed jobs of the equivalence check, on a bounded sample at a small batch."""

import hashlib
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.cache import isolation
from feedbench.commands.compare.checks import Problem, ids, values
from feedbench.data.source import Array
from feedbench.devices.batches import is_iterable, to_array
from feedbench.devices.handover import Handover, framework_of
from feedbench.errors import BadFunction
from feedbench.jobs import job
from feedbench.pipelines import GraphInput
from feedbench.pipelines._prefetching import prefetches
from feedbench.pipelines._specs import PipelineSpec
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload, prefetched, resized

_LONGEST_CAUSE = 300
Batches = list[dict[str, Array]]
LOSS_STEPS = 3
_MOST_LOGITS = 100_000_000  # in a batch, which bounds the memory that the check of losses takes
_PIECES = 8  # of shards, since one block may hold a single class
# Batch size and steps an epoch. Decoding and training cost far more for a file than for a row.
_FOR_FILES, _FOR_ARRAYS = (4, 16), (32, 48)


def sample_of(
    work: Workload, world: int, sized: Callable[[Workload, int, int], Workload] = resized
) -> Workload:
    """Returns the small workload on which pipelines are checked.

    It is whole global batches, so that even one dropped sample breaks the rule on drops.
    """
    batch_size, steps = _FOR_ARRAYS if work.source.is_gathered else _FOR_FILES
    if work.recipe.predicts_next:  # each token has a logit for the whole vocabulary
        logits = (work.model.input_shape[0] or 1) * (work.source.classes or 1)
        batch_size = max(2, min(batch_size, _MOST_LOGITS // logits))
    steps = -(-steps // world) * world
    # At the full batch's learning rate a small batch diverges, and rounding would decide the loss.
    rate = work.model.learning_rate * batch_size / work.step_time.batch_size
    model = replace(work.model, learning_rate=rate)
    return replace(sized(work, batch_size * steps, _PIECES), batch_size=batch_size, model=model)


@dataclass
class Checked:
    """What the check found of one pipeline."""

    problems: list[Problem] = field(default_factory=list)
    worst_error: float = 0
    loss_batches: Batches = field(default_factory=list)
    framework: str | None = None  # None for plain arrays, which any framework can take
    uses_session: bool = False
    prefetches: bool = False
    has_cache: bool = False
    # These serve only to plan the run.
    build_s: float = 0
    sample_s_by_epoch: list[float] = field(default_factory=list)


@dataclass(frozen=True)
class CheckJob:
    """Reads a few epochs of a pipeline, and compares them with the reference."""

    spec: PipelineSpec
    sample: Path
    world: int
    framework: str | None = None  # that the batches are handed to

    def run(self, context: job.Context) -> Checked:
        isolation.begin(isolation.Isolation())
        check = _Check(self, context.heartbeat)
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
    """The pipeline's data differs from the reference's. The arguments are the Problems."""


class _Check:
    def __init__(self, of: CheckJob, heartbeat: job.Heartbeat) -> None:
        self.work: Workload = job.fetch(of.sample)
        self._reference = prefetched(self.work)
        self.outcome, self._build, self._heartbeat = Checked(), of.spec.load(), heartbeat
        self._handover = Handover(of.framework) if of.framework else None
        self._moments: list[float] = []  # of the last read: its start, its build, and each batch

    def shuffled_epochs(self) -> None:
        work, steps = self.work, self.work.steps_per_epoch()
        batches = self._read(2 * steps, must_end=True, epochs=2)
        began, built, *arrivals = self._moments
        ends = built, arrivals[steps - 1], arrivals[-1]
        self.outcome.build_s = built - began
        self.outcome.sample_s_by_epoch = [(b - a) / len(work) for a, b in pairwise(ends)]
        epochs = [[batch["id"] for batch in each] for each in (batches[:steps], batches[steps:])]
        problems = ids.coverage_problems(epochs, len(work), work.batch_size)
        if problems := problems or ids.order_problems(epochs):
            raise _Differs(*problems)
        for step, batch in enumerate(batches):
            self._compare(batch, epoch=step // steps)

    def take(self, steps: int, **keywords: Any) -> Batches:
        batches = self._read(steps, **keywords)
        for batch in batches:
            self._compare(batch, keywords.get("first_epoch", 0))
        return batches

    def _read(self, due: int, *, must_end: bool = False, **keywords: Any) -> Batches:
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
        for batch in islice(pipeline, due + 1 if must_end else due):
            self._heartbeat.beat()
            self._moments.append(monotonic())
            self.outcome.has_cache = bool(caches.meters)
            if not isinstance(batch, Mapping):
                kind = type(batch).__name__
                raise _Differs(Problem(f"a batch is a {kind}, not a dict of id, x and y"))
            self.outcome.framework = (
                "tensorflow" if self.outcome.uses_session else framework_of(batch.get("x"))
            )
            if self._handover:
                batch = self._handover.of_batch(batch)
            keys = [key for key in layout.columns(self.work) if key in batch]
            batches.append({key: to_array(batch[key]) for key in keys})
            if problem := values.layout_problem(self.work, batches[-1]):
                raise _Differs(problem)
        if len(batches) != due:
            raise _Differs(_wrong_length(len(batches), due, self.work.batch_size))
        return batches

    def _compare(self, batch: dict[str, Array], epoch: int) -> None:
        self._heartbeat.beat()
        problem, error = values.content_problem(self._reference, batch, epoch)
        self.outcome.worst_error = max(self.outcome.worst_error, error)
        if problem:
            raise _Differs(problem)


def _wrong_length(found: int, due: int, batch_size: int) -> Problem:
    if found > due:
        return Problem(f"it repeats samples: it goes on past the {due} batches that are due")
    return Problem(f"it drops samples: it gave {found} of the {due} batches of {batch_size} due")


@dataclass(frozen=True)
class LossJob:
    """Trains for a few real steps on the CPU, from the same weights, with dropout off."""

    framework: str
    sample: Path
    delivered: Sequence[Batches]  # by each pipeline

    def run(self, context: job.Context) -> list[tuple[list[float], list[float]]]:
        """Returns each pipeline's losses on its batches, and on the reference's for those ids."""
        work, new_trainer = prefetched(job.fetch(self.sample)), self._start(context.folder)
        known: dict[bytes, list[float]] = {}

        def losses(batches: Batches) -> list[float]:
            # Pipelines often deliver the very same bytes, and training is the slow part.
            digest = hashlib.sha256(
                b"".join(column.tobytes() for batch in batches for column in batch.values())
            ).digest()
            if digest not in known:
                train, known[digest] = new_trainer(work), []
                for batch in batches:
                    context.heartbeat.beat()
                    known[digest].append(train([batch]))
            return known[digest]

        try:
            expected = [
                losses([work.reference(batch["id"], 0) for batch in batches])
                for batches in self.delivered
            ]
        except Exception as error:
            if not work.model.builders:
                raise
            cause = " ".join(str(error).split())[-_LONGEST_CAUSE:].rstrip(".")
            x = f"{work.recipe.dtype} of shape {(work.batch_size, *work.model.input_shape)}"
            raise BadFunction(
                f"The {self.framework}_model of {work.name} cannot train on its samples: "
                f"{type(error).__name__}: {cause}. It is given x as {x}."
            ) from error
        return list(zip(map(losses, self.delivered), expected, strict=True))

    def _start(self, folder: Path) -> Callable[[Workload], Callable[[list[Any]], float]]:
        if self.framework == "tensorflow":
            from feedbench.devices import with_tensorflow

            devices = with_tensorflow.start("cpu", 1)
            return lambda work: with_tensorflow.eager_trainer(work, devices, dropout=False)
        from feedbench.devices import with_torch

        with_torch.start("cpu", 0, 1, folder)
        return lambda work: with_torch.trainer(work.model, dropout=False)
