"""Short jobs that explain a row. They are kept apart, so they cannot disturb its timed steps."""

import statistics
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from time import monotonic

from feedbench.analysis import kernels
from feedbench.capture import traces
from feedbench.data.source import Array
from feedbench.devices import loop, profilers
from feedbench.errors import FeedbenchError
from feedbench.runner import job
from feedbench.runner.observer import Observer
from feedbench.runner.rigs import rig_for
from feedbench.runner.rigs.base import Setup, Steps
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload

_FLAT_OUT_STEPS, _FLAT_OUT_S, _FLAT_OUT_EPOCHS = 20, 0.5, 100  # at least, at least, at most
_EXCHANGE_PAIRS = 5
_PROFILED_STEPS = 12


@dataclass(frozen=True)
class FlatOutJob:
    """All the loaders at once, with no model and no lock step."""

    setup: Setup

    def run(self, context: job.Context) -> list[float]:
        """Seconds for a batch, from each of this process's loaders."""
        rig = rig_for(self.setup, context)
        loaders = rig.loaders(_FLAT_OUT_EPOCHS)

        def batch_s(steps: Steps) -> float:
            with closing(steps):
                for _ in islice(steps, rig.steps_per_epoch - 1):  # which fills any cache
                    context.heartbeat.beat()
                began, count = monotonic(), 0
                for count, _ in enumerate(steps, start=1):
                    context.heartbeat.beat()
                    if count >= _FLAT_OUT_STEPS and monotonic() - began >= _FLAT_OUT_S:
                        break
                return (monotonic() - began) / max(count, 1)

        for steps in loaders:  # here, since workers must not be forked from a thread
            next(steps, None)
            context.heartbeat.beat()
        rig.barrier()
        with ThreadPoolExecutor(len(loaders)) as threads:
            seconds = list(threads.map(batch_s, loaders))
        rig.barrier()
        return seconds


@dataclass(frozen=True)
class ExchangeJob:
    """The same step with and without the exchange of gradients, in turns."""

    setup: Setup

    def run(self, context: job.Context) -> tuple[list[float], list[float]]:
        """The seconds of each step with it, and of each without."""
        rig = rig_for(self.setup, context)
        train, batches = rig.trainer(), [next(each) for each in rig.pipelines()]
        seconds: dict[bool, list[float]] = {False: [], True: []}
        for alone in (False, True) * (1 + _EXCHANGE_PAIRS):
            rig.barrier()
            began = monotonic()
            train(batches, alone=alone)
            seconds[alone].append(monotonic() - began)
            context.heartbeat.beat()
        rig.barrier()
        return seconds[False][1:], seconds[True][1:]


def exchange_s(processes: list[tuple[list[float], list[float]]]) -> float:
    """What the exchange adds to a step, which lasts until the slowest process has ended it."""
    joined, alone = (
        statistics.median(map(max, zip(*each, strict=True)))
        for each in zip(*processes, strict=True)
    )
    return max(0.0, joined - alone)


@dataclass(frozen=True)
class Profiled:
    """The window on one process's GPUs."""

    gpus: list[kernels.Breakdown]
    steps: int
    load: float  # of all its batches; see `layout.load`


@dataclass(frozen=True)
class ProfiledJob:
    """An epoch of warm-up, then a few steps under the framework's profiler."""

    setup: Setup

    def run(self, context: job.Context) -> Profiled:
        rig = rig_for(self.setup, context)
        (steps, device), profiler = rig.training(), rig.profiler()
        observer = Observer(rig.caches.meters, rig.steps_per_epoch, context.heartbeat)
        folder = context.folder / f"trace-{context.process}"
        folder.mkdir()
        # The first has no step before it, so the wait for its batch would be missed.
        window = min(1 + _PROFILED_STEPS, 2 * rig.steps_per_epoch)

        def warm_then_profiled() -> Steps:
            yield from islice(steps, rig.steps_per_epoch)
            with profiler.recording(folder):
                yield from profilers.marked(steps, window, profiler)

        with closing(steps):
            rig.barrier()
            loop.record(warm_then_profiled(), device, observer)
            rig.barrier()
        return profiled(folder, observer.ids[-window:], rig.work)


def profiled(trace: Path, ids: list[list[Array]], work: Workload) -> Profiled:
    """`ids` are those of each marked step, for each replica."""
    try:
        by_gpu = [kernels.by_step(each) for each in traces.read(trace).activity]
    except traces.NoGpuEvents as error:
        raise FeedbenchError("no kernel was recorded. Check that CUPTI is installed") from error
    if [len(steps) for steps in by_gpu] != [len(ids)] * len(ids[0]):
        raise FeedbenchError(f"the trace does not hold {len(ids)} steps for each GPU")
    load = sum(layout.load(work, batch) for step in ids[1:] for batch in step)
    return Profiled([kernels.total(steps[1:]) for steps in by_gpu], len(ids) - 1, load)
