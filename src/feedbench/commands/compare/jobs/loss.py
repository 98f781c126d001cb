"""A few real training steps on the CPU, from the same weights, with dropout off."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from feedbench.data.source import Array
from feedbench.errors import BadFunction
from feedbench.jobs import job
from feedbench.workloads.workload import Workload

_LONGEST_CAUSE = 300
Batches = list[dict[str, Array]]


@dataclass(frozen=True)
class LossJob:
    framework: str
    sample: Path
    delivered: Sequence[Batches]  # by each pipeline

    def run(self, context: job.Context) -> list[tuple[list[float], list[float]]]:
        """For each pipeline, the losses on its batches and on the reference's for the same ids."""
        work, new_trainer = job.fetch(self.sample), self._start(context.folder)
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
