"""Times the steps of one turn, and reads what its workers did."""

from __future__ import annotations

import math
import os
import statistics
import threading
import time
from typing import Any

from .. import handlers
from ..data import samples
from . import CEILING, Order, Turn, window
from .training_loader import await_device

_LEAST_PAUSE_S, _PAUSE_STEPS = 0.05, 8
FEWEST_STEPS = 4


class Stopwatch:
    """Times a turn. It waits for the device only at the start, and around the steady steps."""

    def __init__(self, order: Order, steps: int, is_stream: bool) -> None:
        head, tail, _ = window(order, is_stream)
        workers, self._group = 0 if order.kind == CEILING else order.variant.workers, order.group
        # Workers deliver in rounds and the script may train in groups, so only whole ones count.
        both = self._group * max(1, workers) // math.gcd(self._group, max(1, workers))
        spans = [(head, steps - 1 - tail, both), (0, steps - 1, both), (0, steps - 1, self._group)]
        whole = ((a, b - (b - a) % size) for a, b, size in spans if b - a >= size)
        self._steady = next(whole, (0, steps - 1))
        self._given: list[float] = []
        self._asked: list[float] = []
        _await_device()
        self.began = time.monotonic()

    @property
    def steps(self) -> int:
        return len(self._given)

    @property
    def first_s(self) -> float:
        return self._given[0] - self.began

    def giving(self) -> None:
        if self.steps in self._steady:
            _await_device()
        self._given.append(time.monotonic())

    def asked(self) -> None:
        self._asked.append(time.monotonic())

    def read(self, closing_s: float = 0) -> Turn:
        """Returns the times up to the last batch, whose step is taken to be an ordinary one."""
        given, steps = self._given, self.steps
        if steps < FEWEST_STEPS:
            return {"steps": steps}
        in_script = [asked - gave for gave, asked in zip(given[:-1], self._asked)]
        waits = [gave - asked for asked, gave in zip(self._asked, given[1:])]
        # Only one gap in each group holds any training.
        groups = max(1, len(in_script) // self._group)
        usual = statistics.median(sorted(in_script)[-groups:])
        longest = max(_LEAST_PAUSE_S, _PAUSE_STEPS * (usual + statistics.fmean(waits)))
        kept = [usual if each > longest else each for each in in_script]
        first, last = self._steady if self._steady[1] < steps else (0, steps - 1)
        trained = sum(each > usual / 2 for each in kept) * self._group if self._group > 1 else 0
        a_step = sum(kept) / (trained or len(kept))
        return {
            "steps": steps,
            "seconds": self.first_s + sum(waits) + steps * a_step + closing_s,
            "step_s": (sum(kept[first:last]) + sum(waits[first:last])) / (last - first),
            "pause_s": sum(in_script) - sum(kept),
        }


def _await_device() -> None:
    if threading.current_thread() is threading.main_thread():  # another has no device of its own
        await_device()


def of_batch(batch: Any) -> Turn:
    parts = list(samples.parts(batch))
    sizes = (getattr(part, "nbytes", 0) for part in parts)
    return {"batch_bytes": sum(n for n in sizes if type(n) is int), "batch_parts": len(parts)}


def of_workers(iterator: Any, seconds: float) -> Turn:
    """Returns what the workers have done in the `seconds` since they started. Only Linux tells."""
    pids = [each.pid for each in getattr(iterator, "_workers", ())]
    cores: set[int] = set()
    first = others = 0
    with handlers.suppress(OSError, AttributeError):
        for pid in pids:
            cores |= os.sched_getaffinity(pid)
            for thread in os.listdir(f"/proc/{pid}/task"):
                with open(f"/proc/{pid}/task/{thread}/stat", "rb") as stat:
                    ticks = sum(map(int, stat.read().rpartition(b")")[2].split()[11:13]))
                if int(thread) == pid:
                    first += ticks
                else:
                    others += ticks
        if whole := os.sysconf("SC_CLK_TCK") * seconds * len(pids):
            loads = first / whole, others / whole
            return {"worker_cores": len(cores), "worker_load": loads[0], "pool_load": loads[1]}
    return {}
