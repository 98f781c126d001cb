"""The jobs that time one setting of a stock pipeline, or of a user's DataLoader."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice, repeat
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.commands.compare.jobs.observer import Evictor, Observer, cpu_s
from feedbench.commands.compare.jobs.rigs import rig_for
from feedbench.commands.compare.jobs.rigs.base import Rig, Setup, Steps
from feedbench.commands.tune.jobs import users_loader
from feedbench.devices import loop
from feedbench.devices.ahead import is_read_ahead, placed_ahead
from feedbench.devices.batches import sample_count
from feedbench.devices.emulated import Emulated, LockStep
from feedbench.errors import FeedbenchError
from feedbench.jobs import job
from feedbench.machine import memory
from feedbench.timing.timeline import Timeline

_EPOCHS_TO_FILL = 2  # a cache checks each sample when it first serves it


@dataclass(frozen=True)
class TimedSteps:
    """All that one process recorded of a setting's run."""

    timeline: Timeline
    cores_busy: float  # by this process and its workers, after the warm-up
    memory_bytes: int  # of the whole job, at its end


def timed_steps(
    steps: Iterator[loop.Step],
    device: loop.Device,
    observe: Callable[[list[Any]], int],
    warm_up: int,
    due: int,
) -> TimedSteps:
    """Runs and records `due` steps, of which the first `warm_up` are not timed."""
    since: list[float] = []

    def marked() -> Iterator[loop.Step]:
        for number, step in zip(range(1, due + 1), steps, strict=False):
            if number == warm_up:  # while the last untimed step can hide the time that this takes
                since[:] = cpu_s(), monotonic()
            yield step

    timeline = loop.record(marked(), device, observe)
    if timeline.steps < due:
        raise FeedbenchError(f"it ran out of data at step {timeline.steps} of {due}")
    cores_busy = (cpu_s() - since[0]) / (monotonic() - since[1])
    return TimedSteps(timeline, max(0.0, cores_busy), memory.tree_bytes(os.getppid()))


@dataclass(frozen=True)
class PipelineJob:
    """Runs a stock pipeline against the emulated device."""

    setup: Setup  # whose timed epochs take in any warm-up after the first epoch
    warm_up: int

    @property
    def processes(self) -> int:
        return self.setup.processes if self.setup.framework else self.setup.world

    def run(self, context: job.Context) -> TimedSteps:
        setup = self.setup
        rig = rig_for(setup, context) if setup.framework else _OneReplica(setup, context)
        evictor = Evictor(rig.work.source, rig.caches) if setup.cold else None
        steps, device = rig.training()
        meters, heartbeat = rig.caches.meters, context.heartbeat
        observer = Observer(meters, rig.steps_per_epoch, heartbeat, evictor=evictor)
        with closing(steps):
            rig.barrier()
            seen = timed_steps(steps, device, observer, self.warm_up, rig.due)
            observer.finish()
            rig.part()
        return seen


class _OneReplica(Rig):
    """Gives each replica a process, and so a GIL, as a job would, even with no framework."""

    @cached_property
    def ranks(self) -> Sequence[int]:
        return [self.context.process]

    def training(self) -> tuple[Steps, loop.Device]:
        others = _lock_step(self.context, self.setup.world, self.due)
        return loop.eager_steps(self.pipelines()), self._emulated(others)


def _lock_step(context: job.Context, world: int, steps: int) -> LockStep | None:
    if world == 1:
        return None
    return LockStep(context.folder / "lock-step", context.process, world, steps)


@dataclass(frozen=True)
class LoaderJob:
    """Runs a copy of a user's DataLoader against the emulated device. A cache is filled first."""

    loader: Path
    class_name: str
    keywords: Mapping[str, Any] | None  # None for batches that are already in place
    step_ms: float
    processes: int  # one for each replica
    warm_up: int
    timed: int
    epoch_steps: int | None = None  # at which to end each epoch early

    def run(self, context: job.Context) -> TimedSteps:
        due = self.warm_up + self.timed
        loader = self._loader(self.keywords or {"num_workers": 0}, context)
        batches = repeat(None) if self.keywords is None else self._epochs(loader)
        device = Emulated(self.step_ms, others=_lock_step(context, self.processes, due))
        context.heartbeat.timing = True  # its memory is read at the end

        def observe(step: list[Any]) -> int:
            context.heartbeat.beat()
            return sample_count(step[0])

        return timed_steps(loop.eager_steps([batches]), device, observe, self.warm_up, due)

    def _loader(self, keywords: Mapping[str, Any], context: job.Context) -> Any:
        loader = users_loader.rebuilt(self.loader, self.class_name, keywords)
        if keywords.get("cache"):
            steps = self.epoch_steps or self.warm_up + self.timed
            users_loader.cut_short(loader, steps, repeats=True)
            for _ in chain.from_iterable(repeat(loader, _EPOCHS_TO_FILL)):
                context.heartbeat.beat()
        elif self.epoch_steps and not users_loader.is_stream(loader.dataset):
            users_loader.cut_short(loader, self.epoch_steps)
        return loader

    def _epochs(self, loader: Any) -> Iterator[Any]:
        most = self.epoch_steps if users_loader.is_stream(loader.dataset) else None
        while True:
            count, batches = 0, iter(loader)
            # `fb.DataLoader` may do without the workers that it was given.
            is_ahead = is_read_ahead(loader, self.step_ms) and (
                batches._num_workers or not loader.num_workers
            )
            epoch = islice(batches, most)
            del batches  # or its workers would outlast an epoch that is cut short
            for batch in placed_ahead(epoch) if is_ahead else epoch:
                count += 1
                yield batch
            if not count:
                raise FeedbenchError(
                    "an epoch had no batches. Its dataset and its sampler must start again each "
                    "time that they are iterated"
                )
