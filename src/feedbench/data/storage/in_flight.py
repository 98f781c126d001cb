"""Runs calls that may stall on storage, in threads that Ctrl-C does not wait for."""

import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any

IN_FLIGHT = 32  # requests, while objects are listed, indexed or copied
_LAST_TASK_S = 2  # after which a thread is left to end by itself


class Pool(Executor):
    """Stands in for a ThreadPoolExecutor, which would hold a program up until a request timed out.

    Its threads end with its `with` block, when it is freed, or as Python ends.
    """

    def __init__(self, threads: int = IN_FLIGHT) -> None:
        self._most, self._threads = threads, list[threading.Thread]()
        self._waiting: SimpleQueue[Any] = SimpleQueue()
        self.is_over = False  # with its block, so that a long call can give up
        weakref.finalize(self, _end, self._waiting, self._threads)

    def submit(self, call: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        self._waiting.put((future := Future[Any](), call, arguments))
        if len(self._threads) < self._most:
            thread = threading.Thread(None, _work, "feedbench-pool", [self._waiting], daemon=True)
            thread.start()
            self._threads.append(thread)
        return future

    def __exit__(self, kind: object, *_: object) -> None:
        self.is_over = True
        self._waiting.put(None)
        for thread in () if kind is KeyboardInterrupt else self._threads:
            thread.join()


def join_briefly(threads: list[threading.Thread]) -> None:
    """Waits a little for threads, since one in native code can abort the process as Python ends."""
    deadline = time.monotonic() + _LAST_TASK_S
    for thread in {*threads} - {threading.current_thread()}:
        thread.join(max(0, deadline - time.monotonic()))


def _end(waiting: SimpleQueue[Any], threads: list[threading.Thread]) -> None:
    waiting.put(None)
    join_briefly(threads)


def _work(waiting: SimpleQueue[Any]) -> None:
    for future, call, arguments in iter(waiting.get, None):
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(call(*arguments))
            except BaseException as error:
                future.set_exception(error)
        del future, call, arguments  # or a resting thread would keep the pool's owner alive
    waiting.put(None)  # for the next thread
