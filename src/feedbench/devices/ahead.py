"""Hands a pipeline's next batch to the device during the step, on every device and framework.

tf.data's `prefetch_to_device` would do it, but under Python 3.11 it changes malloc's thresholds for
the whole process, which costs image pipelines over half as much CPU again.
"""

import threading
from collections.abc import Callable, Generator, Iterable
from queue import SimpleQueue
from time import monotonic, sleep
from typing import Any

from feedbench.pipelines._prefetching import prefetches

_END = object()
_HEAD_START_S = 0.0003


def is_read_ahead(pipeline: object, step_ms: float | None) -> bool:
    """Returns whether the pipeline's next batch is to be handed over during the step.

    `step_ms` is None on a real device. Flat out, at 0, there is no step to hand a batch over in.
    """
    return step_ms != 0 and prefetches(pipeline)


def placed_ahead(
    batches: Iterable[Any], place: Callable[[Any], Any] = lambda batch: batch
) -> Generator[Any, None, None]:
    """Yields the batches. While one is in use, a thread takes the next and calls `place` on it."""
    iterator = iter(batches)  # here, since workers must not be forked from the thread
    # Not futures: the loop goes through these between two steps, where each microsecond is idle.
    is_wanted: SimpleQueue[bool] = SimpleQueue()
    arrived: SimpleQueue[Any] = SimpleQueue()
    errors: list[BaseException] = []

    def fetch() -> None:
        try:
            while _awaited(is_wanted) and (batch := next(iterator, _END)) is not _END:
                arrived.put(place(batch))
                del batch  # or its memory could not be used for a later one
        except BaseException as error:
            errors.append(error)
        arrived.put(_END)

    thread = threading.Thread(target=fetch, name="feedbench-to-device", daemon=True)
    is_wanted.put(True)
    thread.start()
    try:
        while (batch := arrived.get()) is not _END:
            is_wanted.put(True)
            yield batch
    finally:
        is_wanted.put(False)
        if thread is not threading.current_thread():  # where the collector may close this
            thread.join()
    if errors:
        raise errors[0]


def _awaited(is_wanted: SimpleQueue[bool]) -> bool:
    """Waits to hear whether another batch is wanted.

    With time to spare, it then lets the step start first, whose core or GIL it could take.
    """
    began, answer = monotonic(), is_wanted.get()
    if monotonic() - began > 3 * _HEAD_START_S:
        sleep(_HEAD_START_S)
    return answer
