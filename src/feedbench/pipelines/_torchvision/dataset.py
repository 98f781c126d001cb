"""A workload as a Dataset of single images, and the batch sampler that goes with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import Dataset

from feedbench.pipelines._dataloader.sampler import ScheduleSampler
from feedbench.pipelines._read_ahead import Reader
from feedbench.pipelines._schedule import Schedule, Step
from feedbench.workloads import on_torchvision

Key = tuple[Step, int]  # a step and a sample's id, since lasting workers are told nothing else


class Images(Dataset):
    """Gives one sample for each Key, with the workload's draws in place of torchvision's."""

    def __init__(self, schedule: Schedule) -> None:
        self._work, self._reader = schedule.work, Reader(schedule)

    def __len__(self) -> int:
        return len(self._work)

    def __getitem__(self, key: Key) -> dict[str, Any]:
        step, row = key
        source, epoch = self._reader.work_for(step).source, step.epoch
        draws = {name: int(value) for name, value in self._work.draws(row, epoch).items()}
        x = on_torchvision.transformed(self._work.recipe, source.decode(row), draws)
        return {"id": row, "x": x, "y": int(source.labels[row])}


@dataclass(frozen=True)
class KeyBatches:
    """Yields the Keys of each step of a schedule."""

    sampler: ScheduleSampler

    def __len__(self) -> int:
        return len(self.sampler)

    def __iter__(self) -> Iterator[list[Key]]:
        for step in self.sampler:
            yield [(step, row) for row in step.ids.tolist()]
