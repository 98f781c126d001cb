"""A workload as a Dataset of single images, and the batch sampler that goes with it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.utils.data import Dataset

from feedbench.pipelines._dataloader.sampler import ScheduleSampler
from feedbench.workloads import on_torchvision
from feedbench.workloads.workload import Workload

Key = tuple[int, int]  # an epoch and a sample's id, since lasting workers are told nothing else


class Images(Dataset):
    """Gives one sample for each Key, with the workload's draws in place of torchvision's."""

    def __init__(self, work: Workload) -> None:
        self._work = work

    def __len__(self) -> int:
        return len(self._work)

    def __getitem__(self, key: Key) -> dict[str, Any]:
        (epoch, row), source = key, self._work.source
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
        for epoch, ids in self.sampler:
            yield [(epoch, row) for row in ids.tolist()]
