"""One timed repeat: an epoch of warm-up, then the timed epochs, on every replica."""

import os
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass, field
from itertools import cycle, islice
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.analysis.timeline import Timeline
from feedbench.cache import isolation
from feedbench.data.source import Array
from feedbench.devices import loop
from feedbench.devices.choice import DeviceSpec
from feedbench.devices.emulated import Emulated, LockStep
from feedbench.devices.host_timed import HostTimed
from feedbench.errors import FeedbenchError
from feedbench.machine import memory
from feedbench.pipelines._registry import PipelineSpec
from feedbench.runner import job, synthetic
from feedbench.runner.observer import Observer
from feedbench.runner.probe import Probe, Probed
from feedbench.workloads.workload import Workload


@dataclass(frozen=True)
class Watch:
    """Asks a job to follow its caches closely."""

    as_found: bool  # whether a builder's own cache starts as it is on disk, and not empty
    named_log: Path
    keep: bool


@dataclass(frozen=True)
class Timed:
    """What one process saw."""

    timeline: Timeline
    ids: list[list[Array]]  # for each step, for each of the process's replicas
    idle_method: str
    startup_s: float
    memory_bytes: int  # of the whole job, in process 0
    cache_bytes_by_epoch: list[int]
    probed: Probed | None
    first_batch: dict[str, Array]  # kept only under a Watch


@dataclass(frozen=True)
class _Rig:
    pipelines: list[Any]  # kept alive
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
    watch: Watch | None = None

    @property
    def processes(self) -> int:
        return self.world if self.framework == "torch" else 1

    def run(self, context: job.Context) -> Timed:
        work: Workload = job.fetch(self.workload)
        steps_per_epoch = work.steps_per_epoch(self.world)
        due = steps_per_epoch * (1 + self.timed_epochs)
        caches, probe = isolation.Isolation(), None
        if watch := self.watch:
            caches = isolation.Isolation(True, watch.as_found, watch.named_log)
            # One process sees every process's reads.
            probe = Probe(
                caches.meters, [] if context.process else getattr(work.source, "paths", [])
            )
        isolation.begin(caches)
        began = monotonic()
        if self.framework == "torch":
            rig = self._in_torch(work, context, due)
        elif self.framework == "tensorflow":
            rig = self._in_tensorflow(work)
        else:
            pipelines = [self._pipeline(work, rank, dict) for rank in range(self.world)]
            rig = _Rig(pipelines, loop.eager_steps(pipelines), self._emulated())
        startup_s = monotonic() - began
        observer = Observer(caches.meters, steps_per_epoch, context.heartbeat, probe)
        context.heartbeat.beat()
        with closing(rig.steps):
            rig.barrier()
            if probe:
                probe.start()
            timeline = loop.record(islice(rig.steps, due), rig.device, observer)
            probed = probe.stop() if probe else None
            if timeline.steps < due and self.processes > 1 and self.device.kind != "emulated":
                # The other replicas are waiting for this one's gradients.
                raise FeedbenchError(f"a replica ran out of data at step {timeline.steps} of {due}")
            rig.barrier()
            held = 0 if context.process else memory.tree_bytes(os.getppid())
            rig.barrier()
        if watch and watch.keep:
            caches.keep_caches()
        return Timed(
            timeline,
            observer.ids,
            rig.device.idle_method,
            startup_s,
            held,
            observer.cache_bytes,
            probed,
            observer.first_batch,
        )

    def _pipeline(self, work: Workload, rank: int, place: Callable[[Any], Any]) -> Any:
        if self.spec is None:
            return cycle([place(each) for each in synthetic.batches(work, rank, self.world)])
        # The last epoch is never read. Without it the loaders would rest during the final steps,
        # while the batches that they made during warm-up counted as free.
        epochs = 1 + self.timed_epochs + 1
        keywords = {"rank": rank, "world": self.world, "shuffle": True, "first_epoch": 0}
        assert isolation.current is not None
        isolation.current.rank = rank
        pipeline = self.spec.load()(work, **keywords, epochs=epochs)
        followed = self.watch and not self.uses_session
        return isolation.current.followed(pipeline, rank) if followed else pipeline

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
            train = with_tensorflow.eager_trainer(work, names) if real else None
            device = HostTimed(train) if real else self._emulated()
            return _Rig(pipelines, loop.eager_steps(pipelines), device)
        with tf.Graph().as_default() as graph:
            inputs = build()
        session, batches = with_tensorflow.new_session(graph), [each.batch for each in inputs]
        loss = with_tensorflow.graph_trainer(work.model, names, session, batches) if real else None
        steps = iter(SessionSteps(session, inputs, loss))
        return _Rig(inputs, steps, HostTimed(None) if real else self._emulated())
