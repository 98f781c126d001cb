"""Side jobs are short and explain a row. They run apart, so they cannot disturb its timed steps."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from time import monotonic

import numpy as np

from feedbench.commands.compare.jobs.observer import Observer
from feedbench.commands.compare.jobs.rigs import rig_for
from feedbench.commands.compare.jobs.rigs.base import Setup, Steps
from feedbench.data.source import Array
from feedbench.devices import loop
from feedbench.errors import FeedbenchError
from feedbench.jobs import job
from feedbench.traces import kernels
from feedbench.traces import load as traces
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload

_WINDOWS = 3
_WINDOW_STEPS, _FLAT_OUT_S, _FLAT_OUT_EPOCHS = 7, 0.75, 100  # at least, at least, at most
_EXCHANGE_PAIRS = 8
_PROFILED_STEPS = 12


@dataclass(frozen=True)
class FlatOutJob:
    """Runs all the loaders at once, with no model and no lock step."""

    setup: Setup

    def run(self, context: job.Context) -> list[list[float]]:
        """Returns the seconds for a batch in each of a few windows, for each loader here."""
        flat_out = replace(self.setup.device, step_ms=0)
        rig, spec = rig_for(replace(self.setup, device=flat_out), context), self.setup.spec
        loaders = rig.loaders(_FLAT_OUT_EPOCHS)
        settings = spec and spec.resolved_settings(rig.work, self.setup.world)
        # Workers deliver in bursts, and a window must hold several.
        fewest = _WINDOWS * max(_WINDOW_STEPS, 2 * settings.depth if settings else 0)

        def batch_s(steps: Steps) -> list[float]:
            with closing(steps):
                for _ in islice(steps, rig.steps_per_epoch - 1):  # which fills any cache
                    context.heartbeat.beat()
                moments = [monotonic()]
                for _ in steps:
                    context.heartbeat.beat()
                    moments.append(monotonic())
                    if len(moments) > fewest and moments[-1] - moments[0] >= _FLAT_OUT_S:
                        break
            if len(moments) <= _WINDOWS:
                raise FeedbenchError(f"it gave too few batches for {_FLAT_OUT_EPOCHS} epochs")
            return [float(each.mean()) for each in np.array_split(np.diff(moments), _WINDOWS)]

        for steps in loaders:  # here, since workers must not be forked from a thread
            next(steps, None)
            context.heartbeat.beat()
        rig.barrier()
        with ThreadPoolExecutor(len(loaders)) as threads:
            seconds = list(threads.map(batch_s, loaders))
        rig.part()
        return seconds


@dataclass(frozen=True)
class ExchangeJob:
    """Times the same step with and without the exchange of gradients, in turns."""

    setup: Setup

    def run(self, context: job.Context) -> tuple[list[float], list[float]]:
        """Returns the seconds of each step with the exchange, and of each without."""
        rig = rig_for(self.setup, context)
        train, batches = rig.trainer(), [next(each) for each in rig.pipelines()]
        seconds: dict[bool, list[float]] = {False: [], True: []}
        for alone in (False, True) * (1 + _EXCHANGE_PAIRS):
            rig.barrier()
            began = monotonic()
            train(batches, alone=alone)
            seconds[alone].append(monotonic() - began)
            context.heartbeat.beat()
        rig.part()
        return seconds[False][1:], seconds[True][1:]


def exchange_s(processes: list[tuple[list[float], list[float]]]) -> float:
    """Returns what the exchange adds to a step, which lasts until its slowest process ends."""
    joined, alone = np.max(processes, axis=0)
    return max(0.0, float(np.median(joined - alone)))


@dataclass(frozen=True)
class Profiled:
    """The profiled steps on one process's GPUs."""

    gpus: list[kernels.Breakdown]
    steps: int
    load: float  # of all its batches; see `layout.load`


@dataclass(frozen=True)
class ProfiledJob:
    """Runs an epoch of warm-up, then a few steps under the framework's profiler."""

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
                yield from loop.marked(steps, window, profiler)

        with closing(steps):
            rig.barrier()
            loop.record(warm_then_profiled(), device, observer)
            rig.part()
        return profiled(folder, observer.ids[-window:], rig.work)


def profiled(trace: Path, ids: list[list[Array]], work: Workload) -> Profiled:
    """Reads the kernels' times from a trace. `ids` are each marked step's, for each replica."""
    try:
        reading = traces.load(trace)
    except traces.NoGpuEvents as error:
        raise FeedbenchError("no kernel was recorded. Check that CUPTI is installed") from error
    if reading.lost_events:
        raise FeedbenchError("the profiler lost some of the GPU's events")
    by_gpu = [kernels.by_step(each) for each in reading.working]
    if [len(steps) for steps in by_gpu] != [len(ids)] * len(ids[0]):
        raise FeedbenchError(f"the trace does not hold {len(ids)} steps for each GPU")
    load = sum(layout.load(work, batch) for step in ids[1:] for batch in step)
    return Profiled([kernels.total(steps[1:]) for steps in by_gpu], len(ids) - 1, load)
