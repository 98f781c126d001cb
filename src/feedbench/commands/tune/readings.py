"""What a trial's process records, whatever it runs."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic, process_time
from typing import Any

import psutil

from feedbench.commands.tune.search import Reading
from feedbench.data.source import Array
from feedbench.devices import loop
from feedbench.errors import FeedbenchError
from feedbench.jobs.runner import Finished
from feedbench.machine import memory
from feedbench.timing import metrics
from feedbench.timing.timeline import Timeline, side_by_side


@dataclass(frozen=True)
class Watched:
    timeline: Timeline
    cores_busy: float  # by this process and its workers, after the warm-up
    memory_bytes: int  # of the whole job, at its end


def watched(
    steps: Iterator[loop.Step],
    device: loop.Device,
    observe: Callable[[list[Any]], int],
    counts: tuple[int, int],
) -> Watched:
    """`counts` are the steps of warm-up, and those in all."""
    warm_up, due = counts
    since: list[float] = []

    def marked() -> Iterator[loop.Step]:
        for number, step in zip(range(1, due + 1), steps, strict=False):
            if number == warm_up:  # while the last untimed step can hide the reading
                since[:] = _cpu_s(), monotonic()
            yield step

    timeline = loop.record(marked(), device, observe)
    if timeline.steps < due:
        raise FeedbenchError(f"it ran out of data at step {timeline.steps} of {due}")
    cores_busy = (_cpu_s() - since[0]) / (monotonic() - since[1])
    return Watched(timeline, max(0.0, cores_busy), memory.tree_bytes(os.getppid()))


def reading(
    finished: Finished[Watched], warm_up: int, weigh: Callable[[Array], float], step_s: float
) -> Reading:
    """`weigh` turns the timed steps' seconds into those of a mean step."""
    processes: Sequence[Watched] = finished.outcomes
    timeline = side_by_side([each.timeline for each in processes])
    seconds = metrics.step_ms(timeline, warm_up) / 1000
    mean_s = weigh(seconds)
    return Reading(
        steps_per_s=1 / mean_s,
        samples_per_s=float(timeline.samples[:, warm_up:].sum(axis=0).mean()) / mean_s,
        idle_fraction=max(0.0, 1 - step_s / mean_s),
        memory_bytes=max(finished.untimed_peak_bytes, *(each.memory_bytes for each in processes)),
        cores_busy=sum(each.cores_busy for each in processes),
        timed_steps=len(seconds),
    )


def _cpu_s() -> float:
    ended = os.times()
    total = process_time() + ended.children_user + ended.children_system
    for worker in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(worker.cpu_times()[:4])
    return total
