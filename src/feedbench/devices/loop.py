"""Runs the one loop that times every row: take a batch, start the step, wait for it to end."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from time import monotonic
from typing import Any, Protocol

import numpy as np

from feedbench.timing.timeline import Timeline

# For each of this process's replicas: its batch, when that was in hand, and how many of the
# seconds until then went to the others' loaders.
Step = tuple[list[Any], list[float], list[float]]
_END = object()


class Device(Protocol):
    """A Device takes steps, and says afterwards when it was busy."""

    idle_method: str

    def submit(self, batches: list[Any], ready: list[float]) -> None:
        """Starts a step."""

    def wait(self) -> None:
        """Returns when the host may take the next batch."""

    def finish(self) -> tuple[Sequence[Sequence[float]], list[float]]:
        """Waits for every step, and returns when each replica started it and when it ended."""


def record(steps: Iterator[Step], device: Device, observe: Callable[[list[Any]], int]) -> Timeline:
    """Feeds the steps to the device, and returns their stamps.

    `observe` sees each step's batches once it has started, and returns the samples in one.
    """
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
    """Yields the steps of one pass over a pipeline for each replica, until any of them ends."""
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


class HostTimed:
    """Times a real device from the host: it is busy from a batch in hand until the loss is read.

    `train` returns when the step is over. It is None where `Session.run` has done the training.
    """

    idle_method = "host"

    def __init__(self, train: Callable[[list[Any]], object] | None) -> None:
        self._train = train
        self._started: list[list[float]] = []
        self._finished: list[float] = []

    def submit(self, batches: list[Any], ready: list[float]) -> None:
        if self._train:
            self._train(batches)
        self._finished.append(monotonic())
        self._started.append(ready)

    def wait(self) -> None:
        pass

    def finish(self) -> tuple[list[list[float]], list[float]]:
        return self._started, self._finished


class Profiler(Protocol):
    """A Profiler records a trace, with the marks by which it is split into steps and waits."""

    def recording(self, folder: Path) -> AbstractContextManager[None]:
        """Records the block, and leaves a trace in `folder`."""

    def step(self, number: int) -> Any: ...

    def loader(self) -> Any: ...


def marked(steps: Iterator[Step], count: int, profiler: Profiler) -> Generator[Step, None, None]:
    """Yields up to `count` steps, each inside a mark that ends when the next one is asked for."""
    for number in range(count):
        with profiler.step(number):
            with profiler.loader():
                step = next(steps, None)
            if step is None:
                return
            yield step
