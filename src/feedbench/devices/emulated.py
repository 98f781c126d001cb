"""Emulates a device that stays busy for a given time and uses no CPU.

It is arithmetic on stamps, and a sleep for the host. Copies to the device, gradient exchange and
GPU decoding are not modelled.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import numpy as np

_POLL_S = 1e-4
_LONG_AGO = 1e-9


class LockStep:
    """Keeps one host's processes in step, by sharing in a file when each had each batch.

    A barrier between the processes would itself idle the devices by a tenth of a 15 ms step.
    """

    def __init__(self, path: Path, rank: int, world: int, steps: int) -> None:
        with path.open("ab") as file:
            file.truncate(8 * steps * world)
        self._stamps = np.asarray(np.memmap(path, np.float64, "r+", shape=(steps, world)))
        self._rank = rank

    def post(self, step: int, ready: float) -> None:
        self._stamps[step, self._rank] = ready

    def leave(self, step: int) -> None:
        """Lets the others go on without a process whose data has run out."""
        self._stamps[step:, self._rank] = _LONG_AGO

    def latest(self, step: int, poll_s: float) -> float:
        """Waits until every process has posted this step, and returns the latest stamp."""
        while 0 in (stamps := self._stamps[step].tolist()):
            sleep(poll_s)
        return float(max(stamps))


class DistantLockStep:
    """Keeps processes in step across hosts. Clocks need not agree: it shares seconds since step 0.

    `largest` is a reduction over all the replicas. It runs during the step, so its own time shows
    only if it is longer than that.
    """

    def __init__(self, largest: Callable[[float], float]) -> None:
        self._largest, self._thread = largest, ThreadPoolExecutor(1, "feedbench-lock-step")
        self._origin = 0.0
        self._latest: dict[int, Future[float]] = {}

    def post(self, step: int, ready: float) -> None:
        if not step:
            self._largest(0.0)
            self._origin = monotonic()
        self._latest[step] = self._thread.submit(self._largest, max(0.0, ready - self._origin))

    def leave(self, step: int) -> None:
        """Does nothing, since the others cannot go on without this one, and the job ends them."""

    def latest(self, step: int, poll_s: float) -> float:
        return self._origin + self._latest.pop(step).result()


Others = LockStep | DistantLockStep


class Emulated:
    idle_method = "emulated"

    def __init__(self, step_ms: float, in_flight: int = 1, others: Others | None = None) -> None:
        self._step_s, self._in_flight, self._others = step_ms / 1000, in_flight, others
        self._ready: list[tuple[float, ...]] = []  # tuples, which the garbage collector forgets
        self._started: list[Sequence[float]] = []
        self._finished: list[float] = []

    def submit(self, batches: list[Any], ready: list[float]) -> None:
        if self._others:
            self._others.post(len(self._ready), max(ready))
        self._ready.append(tuple(ready))

    def wait(self) -> None:
        while len(self._ready) - len(self._finished) >= self._in_flight:
            self._finish_oldest()

    def finish(self) -> tuple[Sequence[Sequence[float]], list[float]]:
        if self._others:
            self._others.leave(len(self._ready))
        while len(self._finished) < len(self._ready):
            self._finish_oldest()
        return self._started, self._finished

    def _finish_oldest(self) -> None:
        step = len(self._finished)
        free = self._finished[-1] if step else 0.0
        started = [max(ready, free) for ready in self._ready[step]]
        last_start = max(started)
        if self._others:
            _sleep_until(last_start + self._step_s)
            # A straggler's step lasts `step_s` after it posts, so polling loses nothing.
            last_start = max(last_start, self._others.latest(step, max(_POLL_S, self._step_s / 2)))
        _sleep_until(last_start + self._step_s)
        self._started.append(tuple(started))
        self._finished.append(last_start + self._step_s)


def _sleep_until(moment: float) -> None:
    if (remaining := moment - monotonic()) > 0:
        sleep(remaining)
