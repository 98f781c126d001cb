"""Makes NumPy batches in Python threads, for `feed_dict`, `queue` and `fast`."""

import time
import weakref
from collections import deque
from collections.abc import Generator, Iterator

import numpy as np

from feedbench.data.source import Array
from feedbench.pipelines._read_ahead import Reader
from feedbench.pipelines._schedule import Schedule, Step
from feedbench.pipelines._thread_pool import Batch, BatchPlan, in_threads
from feedbench.workloads import on_host
from feedbench.workloads.on_host import aligned_bytes

_HELD_BY_THE_LOOP = 2  # the last batch is let go only once the next is in hand
_WORTH_A_WAIT_BYTES, _WAITS, _WAIT_S = 10_000_000, 10, 0.0002


class Buffers:
    """Lends memory for batches, and takes it back once unused. New pages cost more than a crop."""

    def __init__(self, ahead: int) -> None:
        self._ahead, self._spare = ahead, deque[Array](maxlen=ahead + _HELD_BY_THE_LOOP)

    def __reduce__(self) -> tuple[type, tuple[int]]:
        return Buffers, (self._ahead,)

    def lend(self, size: int) -> Array:
        # A loop lets go of one batch just after it takes the next, which is when this is called.
        for _ in range(_WAITS if size >= _WORTH_A_WAIT_BYTES else 0):
            if not self._spare:
                time.sleep(_WAIT_S)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = aligned_bytes(size)
        if len(memory) < size:
            memory = aligned_bytes(size)
        # Through a memoryview, so that every view and tensor of the batch keeps this array alive.
        lent = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lent, self._spare.append, memory).atexit = False
        return lent


def host_batches(schedule: Schedule, threads: int, ahead: int) -> Generator[Batch, None, None]:
    """Yields a batch for each step. While the caller holds one, `ahead` more are made."""
    each = plans(schedule, Buffers(ahead))
    if not ahead and (threads == 1 or schedule.work.source.is_gathered):
        return _in_this_thread(each)
    return in_threads(each, threads, ahead)


def plans(schedule: Schedule, buffers: Buffers) -> Iterator[BatchPlan]:
    reader = Reader(schedule)

    def plan(step: Step) -> BatchPlan:
        work, ids = reader.work_for(step), step.ids
        batch = on_host.empty_batch(work, ids, buffers.lend)
        return batch, on_host.fill_tasks(work, batch, ids, step.epoch)

    return map(plan, schedule)  # a generator would hold on to its last batch


def _in_this_thread(each: Iterator[BatchPlan]) -> Generator[Batch, None, None]:
    for batch, tasks in each:
        for task in tasks:
            task()
        yield batch
