"""One timed repeat: an epoch of warm-up, then the timed epochs, on every replica."""

import os
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice, repeat
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from feedbench.analysis.timeline import Timeline
from feedbench.data.source import Array
from feedbench.devices import loop
from feedbench.devices.choice import DeviceSpec
from feedbench.devices.emulated import Emulated, LockStep
from feedbench.devices.host_timed import HostTimed
from feedbench.errors import FeedbenchError
from feedbench.machine import memory
from feedbench.pipelines import _cache_meter
from feedbench.pipelines._registry import PipelineSpec
from feedbench.runner import job
from feedbench.runner.batches import to_array
from feedbench.workloads.workload import Workload

_DISTINCT_SYNTHETIC_SAMPLES = 16


@dataclass(frozen=True)
class Timed:
    """What one process saw."""

    timeline: Timeline
    ids: list[list[Array]]  # for each step, for each of the process's replicas
    idle_method: str
    startup_s: float
    memory_bytes: int  # of the whole job, in process 0
    cache_bytes_by_epoch: list[int]


@dataclass(frozen=True)
class _Rig:
    pipelines: list[Any]
    steps: Generator[loop.Step, None, None]
    device: loop.Device
    barrier: Callable[[], None] = field(default=lambda: None)


@dataclass(frozen=True)
class TimedJob:
    spec: PipelineSpec | None  # None for batches that are already in place
    framework: str | None
    uses_session: bool
    workload: Path
    device: DeviceSpec
    world: int
    timed_epochs: int

    @property
    def processes(self) -> int:
        return self.world if self.framework == "torch" else 1

    def run(self, context: job.Context) -> Timed:
        work: Workload = job.fetch(self.workload)
        steps_per_epoch = work.steps_per_epoch(self.world)
        due = steps_per_epoch * (1 + self.timed_epochs)
        began = monotonic()
        if self.framework == "torch":
            rig = self._in_torch(work, context, due)
        elif self.framework == "tensorflow":
            rig = self._in_tensorflow(work)
        else:
            pipelines = [self._pipeline(work, rank, dict) for rank in range(self.world)]
            rig = _Rig(pipelines, loop.eager_steps(pipelines), self._emulated())
        startup_s = monotonic() - began
        observer = Observer(rig.pipelines, steps_per_epoch, context.heartbeat)
        context.heartbeat.beat()
        with closing(rig.steps):
            rig.barrier()
            timeline = loop.record(islice(rig.steps, due), rig.device, observer)
            if timeline.steps < due and self.processes > 1 and self.device.kind != "emulated":
                # The other replicas are waiting for this one's gradients.
                raise FeedbenchError(f"a replica ran out of data at step {timeline.steps} of {due}")
            rig.barrier()
            held = 0 if context.process else memory.tree_bytes(os.getppid())
            rig.barrier()
        method = rig.device.idle_method
        return Timed(timeline, observer.ids, method, startup_s, held, observer.cache_bytes)

    def _pipeline(self, work: Workload, rank: int, place: Callable[[Any], Any]) -> Any:
        if self.spec is None:
            few = work.reference(np.arange(min(len(work), _DISTINCT_SYNTHETIC_SAMPLES)), 0)
            rows = np.arange(work.batch_size) % len(few["id"])
            return repeat(place({key: column[rows] for key, column in few.items()}))
        # The last epoch is never read. Without it the loaders would rest during the final steps,
        # while the batches that they made during warm-up counted as free.
        epochs = 1 + self.timed_epochs + 1
        keywords = {"rank": rank, "world": self.world, "shuffle": True, "first_epoch": 0}
        return self.spec.load()(work, **keywords, epochs=epochs)

    def _emulated(self, others: LockStep | None = None) -> Emulated:
        assert self.device.step_ms is not None
        in_flight = 1 if self.uses_session else self.device.in_flight
        return Emulated(self.device.step_ms, in_flight, others)

    def _in_torch(self, work: Workload, context: job.Context, due: int) -> _Rig:
        from feedbench.devices import with_torch

        kind, rank = self.device.kind, context.process
        name = with_torch.start(kind, rank, self.world, context.folder / "rendezvous")
        device: loop.Device
        if kind == "cuda":
            device = with_torch.CudaEvents(work.model, name, self.device.in_flight)
        elif kind == "cpu":
            device = HostTimed(with_torch.cpu_trainer(work.model))
        elif self.world > 1:
            device = self._emulated(LockStep(context.folder / "lock-step", rank, self.world, due))
        else:
            device = self._emulated()
        pipelines = [self._pipeline(work, rank, lambda batch: with_torch.in_place(batch, name))]
        return _Rig(pipelines, loop.eager_steps(pipelines), device, with_torch.barrier)

    def _in_tensorflow(self, work: Workload) -> _Rig:
        import tensorflow as tf

        from feedbench.devices import with_tensorflow
        from feedbench.devices.session import SessionSteps

        names = with_tensorflow.start(self.device.kind, self.world)
        real = self.device.kind != "emulated"

        def build() -> list[Any]:
            return [
                self._pipeline(work, rank, lambda b, on=name: with_tensorflow.in_place(b, on))  # type: ignore[misc]
                for rank, name in enumerate(names)
            ]

        if not self.uses_session:
            pipelines = build()
            train = with_tensorflow.eager_trainer(work.model, names) if real else None
            device = HostTimed(train) if real else self._emulated()
            return _Rig(pipelines, loop.eager_steps(pipelines), device)
        with tf.Graph().as_default() as graph:
            inputs = build()
        session, batches = with_tensorflow.new_session(graph), [each.batch for each in inputs]
        loss = with_tensorflow.graph_trainer(work.model, names, session, batches) if real else None
        steps = iter(SessionSteps(session, inputs, loss))
        return _Rig(inputs, steps, HostTimed(None) if real else self._emulated())


class Observer:
    """Keeps each step's ids and each epoch's cache size, and tells the parent that all is well."""

    def __init__(self, pipelines: list[Any], steps_per_epoch: int, heart: job.Heartbeat) -> None:
        self.ids: list[list[Array]] = []
        self.cache_bytes: list[int] = []
        self._meters = [meter for each in pipelines if (meter := _cache_meter.meter_of(each))]
        self._steps_per_epoch, self._heartbeat = steps_per_epoch, heart

    def __call__(self, batches: list[Any]) -> int:
        self._heartbeat.beat()
        self.ids.append([to_array(batch["id"]) for batch in batches])
        # Early, so that a reading of memory that has just begun is over before timing starts.
        if len(self.ids) == (self._steps_per_epoch + 1) // 2:
            self._heartbeat.timing = True
        if len(self.ids) % self._steps_per_epoch == 0:
            self.cache_bytes.append(sum(meter() for meter in self._meters))
        return len(self.ids[-1][0])
