"""Keeps a batch waiting on the device, in the same way for every framework.

tf.data's `prefetch_to_device` would do it, but under Python 3.11 it changes malloc's thresholds for
the whole process, which costs image pipelines over half as much CPU again.
"""

from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

_END = object()


def placed_ahead(batches: Iterable[Any], place: Callable[[Any], Any]) -> Generator[Any, None, None]:
    """While one batch is in use, a thread takes the next and calls `place` on it."""
    iterator = iter(batches)  # here, since workers must not be forked from the thread

    def fetch() -> Any:
        batch = next(iterator, _END)
        return batch if batch is _END else place(batch)

    with ThreadPoolExecutor(1, "feedbench-to-device") as thread:
        coming = thread.submit(fetch)
        while (batch := coming.result()) is not _END:
            coming = thread.submit(fetch)
            yield batch
