"""Runs requests in threads that Ctrl-C does not wait for."""

import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from queue import SimpleQueue
from typing import Any

IN_FLIGHT = 32  # requests, while objects are listed, indexed or copied


class Pool(Executor):
    """Stands in for a ThreadPoolExecutor, which would hold a program up until a request timed out.

    It is for one `with` block.
    """

    def __init__(self, threads: int = IN_FLIGHT) -> None:
        self._most, self._threads = threads, list[threading.Thread]()
        self._waiting: SimpleQueue[Any] = SimpleQueue()

    def submit(self, call: Callable[..., Any], /, *arguments: Any) -> Future[Any]:  # type: ignore[override]
        self._waiting.put((future := Future[Any](), call, arguments))
        if len(self._threads) < self._most:
            (thread := threading.Thread(target=self._work, daemon=True)).start()
            self._threads.append(thread)
        return future

    def __exit__(self, kind: object, *_: object) -> None:
        for _thread in self._threads:
            self._waiting.put(None)
        for thread in () if kind is KeyboardInterrupt else self._threads:
            thread.join()

    def _work(self) -> None:
        for future, call, arguments in iter(self._waiting.get, None):
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(call(*arguments))
                except BaseException as error:
                    future.set_exception(error)
