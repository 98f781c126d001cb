"""Works out the losses that an OpenCL device must give, since its driver may be at fault."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.commands.ceiling.jobs.model_step import batch_for
from feedbench.jobs import job

CHECKED_STEPS = 3  # the second loss shows the gradients, and the third the optimiser's state


@dataclass(frozen=True)
class ReferenceJob:
    """Returns the first losses that PyTorch gives on the CPU, with no dropout."""

    stored: Path
    batch_size: int

    def run(self, context: job.Context) -> list[float]:
        from feedbench.devices import with_torch

        work = job.fetch(self.stored)
        device = with_torch.start("cpu", 0, 1, context.folder)
        train, losses = with_torch.trainer(work.model, device, dropout=False), []
        batch = batch_for(work, self.batch_size)
        for _ in range(CHECKED_STEPS):
            context.heartbeat.beat()
            losses.append(train([batch]))
        return losses
