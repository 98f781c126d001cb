"""A real device, timed by the host: busy from a batch in hand until the loss has been read."""

from collections.abc import Callable
from time import monotonic
from typing import Any


class HostTimed:
    idle_method = "host"

    def __init__(self, train: Callable[[list[Any]], object] | None) -> None:
        """`train` returns when the step is over. It is None where `Session.run` has done it."""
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
