"""The one loop that every row runs: take a batch, start the step, wait for the step to end."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from time import monotonic
from typing import Any, Protocol

import numpy as np

from feedbench.timing.timeline import Timeline

# For each of this process's replicas: its batch, when that was in hand, and how many of the
# seconds until then went to the others' loaders.
Step = tuple[list[Any], list[float], list[float]]
_END = object()


class Device(Protocol):
    idle_method: str

    def submit(self, batches: list[Any], ready: list[float]) -> None:
        """Starts a step."""

    def wait(self) -> None:
        """Returns when the host may take the next batch."""

    def finish(self) -> tuple[Sequence[Sequence[float]], list[float]]:
        """Waits for every step; gives when each started, for each replica, and when it ended."""


def record(steps: Iterator[Step], device: Device, observe: Callable[[list[Any]], int]) -> Timeline:
    """`observe` sees each step's batches once it has started, and gives the samples in one."""
    # Flat, since a list for each step would keep the garbage collector busy.
    asked, queued, ready, samples = [], list[float](), list[float](), []
    while True:
        now = monotonic()
        step = next(steps, None)
        if step is None:
            break
        device.submit(step[0], step[1])
        asked.append(now)
        ready += step[1]
        queued += step[2]
        samples.append(observe(step[0]))
        device.wait()
    started, finished = device.finish()
    shape = (len(asked), len(ready) // len(asked) if asked else 1)

    def by_replica(column: Any) -> Any:
        values = np.array(column).reshape(shape[0], -1 if column else 1)
        return np.broadcast_to(values, shape).T

    return Timeline(
        asked=by_replica(asked),
        turn=by_replica(asked) + by_replica(queued),
        ready=by_replica(ready),
        started=by_replica(started),
        finished=by_replica(finished),
        samples=by_replica(samples),
    )


def eager_steps(pipelines: Sequence[Iterable[Any]]) -> Generator[Step, None, None]:
    """One pass over one pipeline a replica. It ends when any of them does."""
    iterators = [iter(pipeline) for pipeline in pipelines]
    while True:
        batches, ready, began = [], [], monotonic()
        for iterator in iterators:
            batch = next(iterator, _END)
            if batch is _END:
                return
            ready.append(monotonic())
            batches.append(batch)
        yield batches, ready, [moment - began for moment in (began, *ready[:-1])]
