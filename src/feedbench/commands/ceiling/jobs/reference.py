"""Works out the losses that an OpenCL device must give, since its driver may be at fault."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.commands.ceiling.jobs.model_step import batch_for
from feedbench.jobs import job

# The second loss shows the gradients and the update. By the third, a deep model has magnified its
# rounding until even PyTorch's two layouts differ by a quarter of the tolerance.
CHECKED_STEPS = 2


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
