"""One run of a stock pipeline against the emulated device."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property

from feedbench.commands.compare.jobs.cold_cache import Evictor
from feedbench.commands.compare.jobs.observer import Observer
from feedbench.commands.compare.jobs.rigs import rig_for
from feedbench.commands.compare.jobs.rigs.base import Rig, Setup, Steps
from feedbench.commands.tune.readings import Watched, watched
from feedbench.devices import loop
from feedbench.devices.emulated import LockStep
from feedbench.jobs import job


@dataclass(frozen=True)
class PipelineJob:
    setup: Setup  # whose timed epochs take in any warm-up after the first epoch
    warm_up: int

    @property
    def processes(self) -> int:
        return self.setup.processes if self.setup.framework else self.setup.world

    def run(self, context: job.Context) -> Watched:
        setup = self.setup
        rig = rig_for(setup, context) if setup.framework else _OneReplica(setup, context)
        evictor = Evictor(rig.work.source, rig.caches) if setup.cold else None
        steps, device = rig.training()
        meters, heartbeat = rig.caches.meters, context.heartbeat
        observer = Observer(meters, rig.steps_per_epoch, heartbeat, evictor=evictor)
        with closing(steps):
            rig.barrier()
            seen = watched(steps, device, observer, (self.warm_up, rig.due))
            observer.finish()
            rig.part()
        return seen


class _OneReplica(Rig):
    """With no framework, each replica still has a process, and so a GIL, as it would in a job."""

    @cached_property
    def ranks(self) -> Sequence[int]:
        return [self.context.process]

    def training(self) -> tuple[Steps, loop.Device]:
        others = lock_step(self.context, self.setup.world, self.due)
        return loop.eager_steps(self.pipelines()), self._emulated(others)


def lock_step(context: job.Context, world: int, steps: int) -> LockStep | None:
    if world == 1:
        return None
    return LockStep(context.folder / "lock-step", context.process, world, steps)
