"""NumPy batches made by Python threads."""

from collections.abc import Generator, Iterable, Iterator

from feedbench.data.source import ArraySource
from feedbench.pipelines._buffers import Buffers
from feedbench.pipelines._schedule import Step
from feedbench.pipelines._thread_pool import Batch, Plan, in_threads
from feedbench.workloads import on_host
from feedbench.workloads.workload import Workload

_HELD_BY_THE_LOOP = 2  # the last batch is let go only once the next is in hand


def host_batches(
    work: Workload, steps: Iterable[Step], threads: int, ahead: int
) -> Generator[Batch, None, None]:
    """While the caller holds a batch, `ahead` more are made."""
    each = plans(work, steps, buffers_for(ahead))
    if not ahead and (threads == 1 or isinstance(work.source, ArraySource)):
        return _in_this_thread(each)
    return in_threads(each, threads, ahead)


def buffers_for(ahead: int) -> Buffers:
    return Buffers(ahead + _HELD_BY_THE_LOOP)


def plans(work: Workload, steps: Iterable[Step], buffers: Buffers) -> Iterator[Plan]:
    def plan(step: Step) -> Plan:
        epoch, ids = step
        batch = on_host.empty_batch(work, ids, buffers.lend)
        return batch, on_host.fill_tasks(work, batch, ids, epoch)

    return map(plan, steps)  # a generator would hold on to its last batch


def _in_this_thread(each: Iterator[Plan]) -> Generator[Batch, None, None]:
    for batch, tasks in each:
        for task in tasks:
            task()
        yield batch
