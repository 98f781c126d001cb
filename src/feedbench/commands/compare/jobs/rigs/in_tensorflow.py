"""TensorFlow's model: a tower for each replica, or one worker among several."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tensorflow as tf

from feedbench.commands.compare.jobs.rigs.base import Rig, Setup, Steps
from feedbench.devices import loop, with_tensorflow
from feedbench.devices.emulated import DistantLockStep
from feedbench.devices.loop import HostTimed
from feedbench.devices.with_tensorflow import SessionSteps, Workers
from feedbench.jobs import job
from feedbench.machine.cores import replicas_on_this_host
from feedbench.machine.gpus import hide_all_but


class TensorFlowRig(Rig):
    def __init__(self, setup: Setup, context: job.Context) -> None:
        if setup.peers and setup.hands_over and setup.device.kind == "cuda":
            # DLPack names a GPU by its number, so both frameworks must number this one alike.
            hide_all_but(setup.peers.local_rank)
            setup = replace(setup, peers=replace(setup.peers, local_rank=0))
        super().__init__(setup, context)
        kind, self._workers = setup.device.kind, None
        if peers := setup.peers:
            with_tensorflow.start(kind, 1, peers.local_rank, replicas_on_this_host(setup.world))
            self._workers = Workers(peers, on_gpus=kind == "cuda")
            self._names = {peers.rank: self._workers.device}
        else:
            self._names = dict(enumerate(with_tensorflow.start(kind, setup.world)))

    def training(self) -> tuple[Steps, loop.Device]:
        real = self.setup.device.kind != "emulated"
        if self.setup.uses_session:
            session, inputs = self._in_session(None)
            if not real:
                return iter(SessionSteps(session, inputs)), self._emulated()
            names, batches = list(self._names.values()), [each.batch for each in inputs]
            loss = with_tensorflow.graph_trainer(self.work.model, names, session, batches)
            return iter(SessionSteps(session, inputs, loss)), HostTimed(None)
        steps = loop.eager_steps(self.pipelines())
        if real:
            return steps, HostTimed(self.trainer())
        others = DistantLockStep(self._workers.largest) if self._workers else None
        return steps, self._emulated(others)

    def loaders(self, epochs: int) -> list[Steps]:
        if not self.setup.uses_session:
            return super().loaders(epochs)
        session, inputs = self._in_session(epochs)
        return [iter(SessionSteps(session, [each])) for each in inputs]

    def trainer(self) -> Callable[..., float]:
        return with_tensorflow.eager_trainer(self.work, list(self._names.values()), self._workers)

    def profiler(self) -> loop.Profiler:
        return with_tensorflow.TensorFlowProfiler(uses_session=self.setup.uses_session)

    def barrier(self) -> None:
        if self._workers:
            self._workers.barrier()

    def part(self) -> None:
        if self._workers:
            self._workers.part()

    def _in_session(self, epochs: int | None) -> tuple[Any, list[Any]]:
        with tf.Graph().as_default() as graph:
            inputs = self.pipelines(epochs)
        return with_tensorflow.new_session(graph), inputs

    def _pipeline(self, rank: int, epochs: int) -> Any:
        if self.gpus and self.setup.hands_over:
            import torch

            if torch.cuda.is_available():  # DALI decodes on PyTorch's current GPU
                torch.cuda.set_device(self.gpus[self.ranks.index(rank)])
        return super()._pipeline(rank, epochs)

    def _in_place(self, batch: dict[str, Any], rank: int) -> dict[str, Any]:
        return with_tensorflow.in_place(batch, self._names[rank])
