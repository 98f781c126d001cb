"""The five keywords that every builder takes, and the batches of ids that follow from them."""

from collections.abc import Iterator
from dataclasses import dataclass

from feedbench.data.source import Array
from feedbench.errors import FeedbenchError, require_count
from feedbench.workloads.workload import Workload, require_rank

Step = tuple[int, Array]  # an epoch, and the ids of one batch in it


@dataclass
class Schedule:
    """Each iteration is the next pass, whether or not the last one was read to its end."""

    work: Workload
    rank: int
    world: int
    shuffle: bool
    next_epoch: int
    epochs: int

    def __post_init__(self) -> None:
        if not isinstance(self.work, Workload):
            raise FeedbenchError(
                f"A builder takes a workload, not {self.work!r}. Make one with feedbench.workload."
            )
        self.steps_per_epoch = self.work.steps_per_epoch(self.world)
        require_rank(self.rank, self.world)
        require_count("first_epoch", self.next_epoch, minimum=0)
        require_count("epochs", self.epochs)
        self.lengths = self.work.lengths  # read now, or each forked worker would read them all

    def __len__(self) -> int:
        return self.steps_per_epoch * self.epochs

    def __iter__(self) -> Iterator[Step]:
        # A generator, since a DataLoader asks for iterators that it never starts.
        first, self.next_epoch = self.next_epoch, self.next_epoch + self.epochs
        for epoch in range(first, first + self.epochs):
            for ids in self.work.batch_ids(epoch, self.rank, self.world, self.shuffle):
                yield epoch, ids
