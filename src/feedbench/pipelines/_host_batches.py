"""NumPy batches made by Python threads, for the pipelines that feed a Session."""

from collections import deque
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from feedbench.data.source import Array
from feedbench.pipelines._schedule import Step
from feedbench.workloads import on_host
from feedbench.workloads.workload import Workload

Batch = dict[str, Array]


def host_batches(
    work: Workload, steps: Iterable[Step], threads: int, ahead: int
) -> Generator[Batch, None, None]:
    """Work starts on `ahead` batches beyond the one that is asked for."""
    pool = ThreadPoolExecutor(threads, thread_name_prefix="feedbench-loader")
    started: deque[tuple[Batch, list[Future[None]]]] = deque()

    def oldest() -> Batch:
        batch, futures = started.popleft()
        for future in futures:
            future.result()
        return batch

    try:
        for epoch, ids in steps:
            batch = on_host.empty_batch(work, ids)
            tasks = on_host.fill_tasks(work, batch, ids, epoch)
            if not ahead and (threads == 1 or len(tasks) == 1):
                for task in tasks:
                    task()
                tasks = []
            started.append((batch, [pool.submit(task) for task in tasks]))
            if len(started) > ahead:
                yield oldest()
        while started:
            yield oldest()
    finally:
        pool.shutdown(cancel_futures=True)
