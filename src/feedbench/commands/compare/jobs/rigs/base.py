"""Defines what a row's job runs, and the Rig for a row that uses no framework."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import cycle
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.cache import isolation
from feedbench.devices import loop
from feedbench.devices.ahead import is_read_ahead, placed_ahead
from feedbench.devices.choice import DeviceSpec
from feedbench.devices.emulated import Emulated, Others
from feedbench.devices.handover import HandedOver, Handover
from feedbench.devices.loop import Profiler
from feedbench.devices.peers import Peers
from feedbench.jobs import job
from feedbench.pipelines._specs import PipelineSpec
from feedbench.workloads.layout import synthetic_batches
from feedbench.workloads.workload import Workload

Steps = Generator[loop.Step, None, None]


@dataclass(frozen=True)
class CacheOptions:
    """Asks a job to follow its caches closely."""

    as_found: bool  # whether a builder's own cache starts as it is on disk, and not empty
    named_log: Path
    keep: bool


@dataclass(frozen=True)
class Setup:
    """All that a job needs to know to build a row's pipelines and devices."""

    spec: PipelineSpec | None  # None for batches that are already in place
    framework: str | None  # of the model
    hands_over: bool  # whether the batches are the other framework's
    uses_session: bool
    workload: Path
    device: DeviceSpec
    world: int
    steps_per_epoch: int
    timed_epochs: int
    watch: CacheOptions | None = None
    peers: Peers | None = None
    cold: bool = False

    @property
    def processes(self) -> int:
        """The number of processes that this launch starts for the row."""
        return self.world if self.framework == "torch" and not self.peers else 1


class Rig:
    """Builds one process's pipelines, and runs them against an emulated device."""

    def __init__(self, setup: Setup, context: job.Context) -> None:
        self.setup, self.context = setup, context
        self.work: Workload = job.fetch(setup.workload)
        self.steps_per_epoch = setup.steps_per_epoch
        self.due = self.steps_per_epoch * (1 + setup.timed_epochs)
        self.caches = isolation.Isolation()
        if watch := setup.watch:
            self.caches = isolation.Isolation(True, watch.as_found, watch.named_log)
        peers, self.caches.cold = setup.peers, setup.cold
        self.caches.job = f"{peers.addresses} {peers.job}" if peers else str(context.folder)
        isolation.begin(self.caches)
        self.handover = Handover(str(setup.framework)) if setup.hands_over else None
        self._built: list[Any] = []  # kept alive
        self.began = monotonic()  # after loading the workload, which is no pipeline's cost

    @cached_property
    def ranks(self) -> Sequence[int]:
        if self.setup.peers:
            return [self.setup.peers.rank]
        return [self.context.process] if self.setup.processes > 1 else range(self.setup.world)

    @property
    def gpus(self) -> Sequence[int]:
        if self.setup.device.kind != "cuda":
            return []
        return [self.setup.peers.local_rank] if self.setup.peers else self.ranks

    def training(self) -> tuple[Steps, loop.Device]:
        return loop.eager_steps(self.pipelines()), self._emulated()

    def loaders(self, epochs: int) -> list[Steps]:
        """Returns the steps of each replica's pipeline by itself, with no model."""
        return [loop.eager_steps([each]) for each in self.pipelines(epochs)]

    def trainer(self) -> Callable[..., float]:
        """Returns a function of this process's batches and `alone`, which runs a whole step."""
        raise NotImplementedError

    def profiler(self) -> Profiler:
        raise NotImplementedError

    def barrier(self) -> None:
        """Waits for the row's other processes."""

    def part(self) -> None:
        """Waits at the last barrier, after which this process may end."""
        self.barrier()

    def pipelines(self, epochs: int | None = None) -> list[Any]:
        # The last epoch is never read. Without it the loaders would rest during the final steps,
        # while the batches that they made during warm-up counted as free.
        # A stream holds up to an epoch in its buffer, and reads up to another ahead of that.
        spare = 1 if self.work.source.blocks is None else 2
        epochs = epochs or 1 + self.setup.timed_epochs + spare
        return [self._pipeline(rank, epochs) for rank in self.ranks]

    def _pipeline(self, rank: int, epochs: int) -> Any:
        setup = self.setup
        if setup.spec is None:
            made = synthetic_batches(self.work, rank, setup.world)
            return cycle([self._in_place(batch, rank) for batch in made])
        self.caches.rank = rank
        keywords = {"rank": rank, "world": setup.world, "shuffle": True, "first_epoch": 0}
        pipeline = setup.spec.load()(self.work, **keywords, epochs=epochs)
        self._built.append(pipeline)
        if setup.uses_session:
            return pipeline
        is_ahead = is_read_ahead(pipeline, setup.device.step_ms)
        if self.handover:
            pipeline = HandedOver(pipeline, self.handover)
        if is_ahead:
            pipeline = placed_ahead(pipeline, self._placing(rank))
        return self.caches.followed(pipeline, rank) if setup.watch else pipeline

    def _in_place(self, batch: dict[str, Any], rank: int) -> dict[str, Any]:
        return batch

    def _placing(self, rank: int) -> Callable[[Any], Any]:
        """Returns the function that puts a batch on the replica's device, beside a running step."""
        if self.setup.device.kind == "emulated":
            return lambda batch: batch
        return lambda batch: self._in_place(batch, rank)

    def _emulated(self, others: Others | None = None) -> Emulated:
        device = self.setup.device
        assert device.step_ms is not None
        return Emulated(device.step_ms, 1 if self.setup.uses_session else device.in_flight, others)
