"""A pool of threads that makes one pass's batches, all working on the oldest unfinished one."""

import atexit
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import count
from queue import SimpleQueue

from feedbench.data.source import Array
from feedbench.data.storage.in_flight import join_briefly
from feedbench.errors import FeedbenchError

Batch = dict[str, Array]
Task = Callable[[], None]
BatchPlan = tuple[Batch, Sequence[Task]]  # an empty batch, and the tasks that together fill it

_NAME = "feedbench-loader"
_pools: weakref.WeakSet["_ThreadPool"] = weakref.WeakSet()


def in_threads(
    plans: Iterator[BatchPlan], threads: int, ahead: int
) -> Generator[Batch, None, None]:
    """Yields each plan's batch, and makes `ahead` more meanwhile. The threads draw the plans."""
    pool = _ThreadPool(plans, ahead)
    try:
        pool.start(threads)
        while pending := pool.oldest():
            yield pending.batch
    finally:
        pool.stop()


class _PendingBatch:
    def __init__(self, batch: Batch, tasks: int) -> None:
        self.batch, self.errors = batch, dict[int, BaseException]()
        self._left, self.done = count(tasks - 1, -1), SimpleQueue[None]()

    def run(self, number: int, task: Task) -> None:
        try:
            if number < min(self.errors.copy(), default=number + 1):
                task()
        except BaseException as error:
            self.errors[number] = error
        if not next(self._left):
            self.done.put(None)

    def wait(self) -> None:
        """Waits for every task, and raises the error of the first that failed, in their order."""
        self.done.get()
        if self.errors:
            raise self.errors[min(self.errors)]


class _ThreadPool:
    def __init__(self, plans: Iterator[BatchPlan], ahead: int) -> None:
        self._plans, self._ahead = plans, ahead
        self._pid = os.getpid()
        self._room: SimpleQueue[None] = SimpleQueue()  # an item for each batch that may begin
        self._begun: SimpleQueue[_PendingBatch | BaseException | None] = SimpleQueue()
        self._waiting: deque[tuple[_PendingBatch, int, Task]] = deque()
        self._lock, self._is_over = threading.Lock(), False
        self._threads: list[threading.Thread] = []
        self._is_stopped = False
        self._awaited: _PendingBatch | None = None

    def start(self, threads: int) -> None:
        _pools.add(self)
        for _ in range(self._ahead):
            self._room.put(None)
        for _ in range(threads):
            thread = threading.Thread(target=self._work, name=_NAME, daemon=True)
            thread.start()
            self._threads.append(thread)

    def oldest(self) -> _PendingBatch | None:
        if os.getpid() != self._pid:
            raise FeedbenchError("A pass cannot go on in a forked process. Begin a new one there.")
        if not self._ahead:
            self._room.put(None)
        if isinstance(pending := self._begun.get(), BaseException):
            raise pending
        self._awaited = pending
        if pending and not self._is_stopped:
            pending.wait()
        self._awaited = None
        if self._is_stopped:
            raise FeedbenchError("The pass was stopped, since Python is ending.")
        if self._ahead:
            self._room.put(None)
        return pending

    def stop(self) -> None:
        """Ends the threads, and wakes a caller of `oldest` in any other thread."""
        self._is_stopped = self._is_over = True
        self._room.put(None)
        self._begun.put(None)
        if awaited := self._awaited:
            awaited.done.put(None)
        # The collector may call this in a loader's thread, which holds locks that these need.
        if threading.current_thread().name != _NAME:
            join_briefly(self._threads)

    def _work(self) -> None:
        while self._do_a_task():
            pass

    def _do_a_task(self) -> bool:
        """Runs one task, and returns False if the pass is over.

        It is a call of its own, so that a resting thread keeps no batch from being used again.
        """
        with self._lock:
            if not self._waiting and not self._is_over:
                self._begin_batch()
            if self._is_over:
                return False
            pending, number, task = self._waiting.popleft()
        pending.run(number, task)
        return True

    def _begin_batch(self) -> None:
        self._room.get()
        try:
            plan = None if self._is_over else next(self._plans, None)
        except BaseException as error:
            self._begun.put(error)
            plan = None
        if plan is None:
            self._is_over = True
            self._begun.put(None)
            return
        pending = _PendingBatch(plan[0], len(plan[1]))
        self._waiting.extend((pending, number, task) for number, task in enumerate(plan[1]))
        self._begun.put(pending)


@atexit.register
def _stop_all() -> None:
    """Stops every pool, since a thread in native code can abort the process as Python ends."""
    for pool in list(_pools):
        pool.stop()
