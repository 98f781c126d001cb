"""Turns the keywords that every builder takes into batches of ids."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from feedbench.data.source import Array
from feedbench.errors import FeedbenchError, require_count
from feedbench.machine import launcher
from feedbench.pipelines._streaming import order
from feedbench.pipelines._streaming.settings import Streaming
from feedbench.workloads import evaluation
from feedbench.workloads.workload import Workload, require_rank


class Step(NamedTuple):
    """The ids of one batch, and enough of its place for a worker to read ahead of it."""

    epoch: int
    ids: Array
    number: int  # in its epoch
    steps: int  # in an epoch
    last: int  # the epoch with which its pass ends
    rank: int
    world: int


class Schedule:
    """Yields one replica's steps, a pass for each iteration, even if the last was left early.

    With `evaluate`, its `work` is the evaluation of the workload that it was given.
    """

    lanes = 1  # the workers that take turns to make a batch, each from a stream of its own

    def __init__(
        self,
        work: Workload,
        rank: int | None,
        world: int | None,
        shuffle: bool,
        first_epoch: int,
        epochs: int,
        evaluate: bool = False,
        shuffle_buffer: int | None = None,
        requests: int | None = None,
    ) -> None:
        if not isinstance(work, Workload):
            raise FeedbenchError(
                f"A builder takes a workload, not {work!r}. Make one with feedbench.workload."
            )
        require_count("first_epoch", first_epoch, minimum=0)
        require_count("epochs", epochs)
        if misfit := Streaming(shuffle_buffer, requests).misfit(work.source):
            raise FeedbenchError(misfit)
        self.streaming = Streaming(shuffle_buffer, requests).resolved(work)
        self.work = evaluation.of(work) if evaluate else work
        self.shuffle, self.next_epoch, self.epochs = shuffle and not evaluate, first_epoch, epochs
        self._follows_launcher = rank is None and world is None
        self._settle(*_place(rank, world))
        self.lengths = self.work.lengths  # read now, or each forked worker would read them all

    def __len__(self) -> int:
        self._join_process_group()
        return self.steps_per_epoch * self.epochs

    def __iter__(self) -> Iterator[Step]:
        # A generator, since a DataLoader asks for iterators that it never starts.
        self._join_process_group()
        first, self.next_epoch = self.next_epoch, self.next_epoch + self.epochs
        steps, last, place = self.steps_per_epoch, self.next_epoch - 1, (self.rank, self.world)
        for epoch in range(first, last + 1):
            for number, ids in enumerate(self.batch_ids(epoch, *place)):
                yield Step(epoch, ids, number, steps, last, *place)

    def batch_ids(self, epoch: int, rank: int, world: int) -> list[Array]:
        work, buffer = self.work, self.streaming.shuffle_buffer
        if work.is_evaluation:
            ids, edges = evaluation.share(work, rank, world), evaluation.edges(work, rank, world)
            return [ids[start:end].copy() for start, end in pairwise(edges)]
        if buffer and self.shuffle:
            return list(order.batch_ids(work, epoch, rank, world, self.lanes, buffer))
        return list(work.batch_ids(epoch, rank, world, self.shuffle))

    def _settle(self, rank: int, world: int) -> None:
        if self.work.is_evaluation:
            self.steps_per_epoch = len(evaluation.edges(self.work, rank, world)) - 1
        else:
            self.steps_per_epoch = self.work.steps_per_epoch(world)
        self.rank, self.world = rank, world

    def _join_process_group(self) -> None:
        """Takes its rank from a group that began after it was built, as Lightning's does."""
        if self._follows_launcher and (group := launcher.in_process_group()):
            self._settle(group.rank, group.world)


def _place(rank: int | None, world: int | None) -> tuple[int, int]:
    """Returns the rank and the world. The launcher completes what is given, if the two agree."""
    if world is not None:
        require_count("world", world)
    if world is not None and (rank is not None or world == 1):
        require_rank(rank := 0 if rank is None else rank, world)
        return rank, world
    if rank is not None:
        require_count("rank", rank, minimum=0)
    found = launcher.place()
    own, total = (found.rank, found.world) if found else (0, world or 1)
    if rank in (None, own) and world in (None, total):
        return own, total
    given, lacking = (f"world={world}", "rank") if rank is None else (f"rank={rank}", "world")
    says = f"{found.launcher} makes this rank {own} of {total}" if found else "no launcher gives it"
    raise FeedbenchError(
        f"{given} is given without `{lacking}`, and {says}. Give both, or neither."
    )
