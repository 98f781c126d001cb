"""One replica of PyTorch's model."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

from feedbench.commands.compare.jobs.rigs.base import Rig, Setup, Steps
from feedbench.devices import loop, with_torch
from feedbench.devices.emulated import DistantLockStep, LockStep, Others
from feedbench.devices.loop import HostTimed
from feedbench.devices.with_torch import CudaEvents, SideStream
from feedbench.jobs import job
from feedbench.models.in_torch import Replica


class TorchRig(Rig):
    def __init__(self, setup: Setup, context: job.Context) -> None:
        super().__init__(setup, context)
        meeting = setup.peers or context.folder / "rendezvous"
        self._name = with_torch.start(setup.device.kind, self.ranks[0], setup.world, meeting)
        if setup.hands_over:
            from feedbench.devices import with_tensorflow

            with_tensorflow.start("emulated", 1)  # which leaves the GPUs to the model

    def training(self) -> tuple[Steps, loop.Device]:
        spec = self.setup.device
        device: loop.Device
        if spec.kind == "cuda":
            device = CudaEvents(Replica(self.work.model, self._name), self._copies, spec.in_flight)
        elif spec.kind == "cpu":
            device = HostTimed(self.trainer())
        else:
            device = self._emulated(self._others())
        return loop.eager_steps(self.pipelines()), device

    def trainer(self) -> Callable[..., float]:
        return with_torch.trainer(self.work.model, self._name)

    def profiler(self) -> loop.Profiler:
        return with_torch.TorchProfiler()

    def barrier(self) -> None:
        with_torch.barrier()

    def _others(self) -> Others | None:
        if self.setup.peers:
            return DistantLockStep(with_torch.largest)
        if self.setup.world == 1:
            return None
        return LockStep(
            self.context.folder / "lock-step", self.ranks[0], self.setup.world, self.due
        )

    @cached_property
    def _copies(self) -> SideStream:
        return SideStream(self._name)

    def _in_place(self, batch: dict[str, Any], rank: int) -> dict[str, Any]:
        return with_torch.in_place(batch, self._name)

    def _placing(self, rank: int) -> Callable[[Any], Any]:
        return self._copies.copied_ahead if self.gpus else super()._placing(rank)
