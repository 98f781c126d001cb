"""Fetches the samples of a schedule's steps ahead of them, with several reads in flight."""

from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np

from feedbench.data import blocks
from feedbench.data.encoded import EncodedSource
from feedbench.data.source import Array
from feedbench.pipelines._schedule import Schedule, Step
from feedbench.pipelines._streaming.settings import Streaming
from feedbench.pipelines._thread_pool import BatchPlan, in_threads
from feedbench.workloads.workload import Workload

Wanted = Callable[[Array], Array]  # from ids to a mask of those that must be read
_AHEAD_BYTES = 512_000_000  # the most that is fetched or on its way, beside the shuffle buffer


class Reader:
    """Gives the workload that holds each step's samples. Each process and pass needs its own.

    It expects every step of the schedule, or each `schedule.lanes`-th as a DataLoader's worker gets
    them. Any other step is served rightly too, but only after the reading has begun again there.
    """

    def __init__(self, schedule: Schedule, wanted: Wanted | None = None) -> None:
        self._schedule, self._wanted = schedule, wanted
        self._stream: Iterator[dict[int, bytes]] = iter(())
        self._place: tuple[int, ...] = ()
        self._work = schedule.work

    def __reduce__(self) -> tuple[Any, ...]:
        return Reader, (self._schedule, self._wanted)

    def work_for(self, step: Step) -> Workload:
        schedule, source = self._schedule, self._schedule.work.source
        if not schedule.streaming.requests:
            return schedule.work
        assert isinstance(source, EncodedSource)
        position, share = step.epoch * step.steps + step.number, (step.rank, step.world, step.last)
        if self._place != (position, *share):
            if self._place != (position - schedule.lanes, *share):
                self._stream = self._from(step, source)
            self._place = ()  # so that it begins again after an error
            self._work = replace(schedule.work, source=source.holding(next(self._stream)))
            self._place = (position, *share)
        return self._work

    def _from(self, step: Step, source: EncodedSource) -> Iterator[dict[int, bytes]]:
        schedule, lanes = self._schedule, self._schedule.lanes

        def own_batches(epoch: int) -> Sequence[Array]:
            first = step.number - (epoch - step.epoch) * step.steps
            batches = schedule.batch_ids(epoch, step.rank, step.world)
            return batches[first if epoch == step.epoch else first % lanes :: lanes]

        own = Streaming(*(each and -(-each // lanes) for each in schedule.streaming))
        epochs = map(own_batches, range(step.epoch, step.last + 1))
        return fetched(source, epochs, own, is_shuffled=schedule.shuffle, wanted=self._wanted)


def fetched(
    source: EncodedSource,
    epochs: Iterable[Sequence[Array]],
    streaming: Streaming,
    *,
    is_shuffled: bool = True,
    wanted: Wanted | None = None,
) -> Generator[dict[int, bytes], None, None]:
    """Yields the encoded samples of each batch of each epoch, by id. An epoch has an id only once.

    Each block is read once an epoch. As one epoch drains the shuffle buffer, the next fills it.
    """
    assert streaming.requests
    if (first := next(epochs := iter(epochs), None)) is None:
        return
    by_block = source.blocks if streaming.shuffle_buffer else None
    ahead = most_reads_ahead(source, by_block, streaming.requests, sum(map(len, first)))
    planned = deque[list[Array]]()  # for each epoch, the ids that each batch waits for
    held: dict[tuple[int, int], bytes | None] = {}

    def plans() -> Iterator[BatchPlan]:
        for number, batches in enumerate(chain([first], epochs)):
            planned.append(due := [ids[wanted(ids)] if wanted else ids for ids in batches])
            yield {}, [lambda: None]  # so that epochs with nothing to read are planned one by one
            for rows in blocks.reads(np.concatenate([np.arange(0), *due]), by_block):
                read: dict[Any, Any] = {}
                yield read, [partial(_read, source, number, rows, wanted, read)]

    with closing(in_threads(plans(), streaming.requests, ahead)) as reads:

        def take_one() -> bool:
            read: Any = next(reads, None)
            held.update(read or {})
            return read is not None

        for number in count():
            while not planned:
                if not take_one():
                    return
            due = planned.popleft()
            full = min((streaming.shuffle_buffer or 0) * is_shuffled, sum(map(len, due)))
            for ids in due:
                while len(held) < full and take_one():
                    pass
                for row in (rows := ids.tolist()):
                    while (number, row) not in held and take_one():
                        pass
                samples = ((row, held.pop((number, row))) for row in rows)
                yield {row: sample for row, sample in samples if sample is not None}


def _read(source: EncodedSource, epoch: int, rows: Array, wanted: Wanted | None, into: Any) -> None:
    # A cache may have gained these samples since the epoch was planned.
    samples = source.fetch(rows) if not wanted or wanted(rows).any() else [None] * len(rows)
    into.update(zip(((epoch, row) for row in rows.tolist()), samples, strict=True))


def most_reads_ahead(
    source: EncodedSource, by_block: Array | None, requests: int, samples: int
) -> int:
    """Returns how many reads may be done early, for a lane with so many samples in an epoch."""
    if by_block is None:
        return min(max(1, samples), 8 * requests)  # a slow one must not hold up the rest
    count = int(by_block[-1]) + 1
    fitting = _AHEAD_BYTES * count // max(1, source.stored_bytes())
    return max(1, min(2 * requests, fitting, 1 + samples * count // len(source)))
