"""A schedule as the sampler of a DataLoader."""

from collections.abc import Iterator

from torch.utils.data import DistributedSampler

from feedbench.errors import require_count
from feedbench.pipelines._schedule import Schedule, Step


class ScheduleSampler(DistributedSampler):
    """A DistributedSampler, since Lightning would share out any other kind again and lose data."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._first_epoch = schedule, schedule.next_epoch

    @property
    def rank(self) -> int:
        return self._schedule.rank

    @property
    def num_replicas(self) -> int:
        return self._schedule.world

    def __len__(self) -> int:
        return len(self._schedule)

    def __iter__(self) -> Iterator[Step]:
        return iter(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass a trainer's `epoch`, from 0. Passes follow one another without it."""
        require_count("epoch", epoch, minimum=0)
        self._schedule.next_epoch = self._first_epoch + epoch * self._schedule.epochs
