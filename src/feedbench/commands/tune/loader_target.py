"""Tunes a user's own DataLoader."""

import math
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from feedbench.commands.tune import snippet
from feedbench.commands.tune.jobs import sharding, users_loader
from feedbench.commands.tune.jobs.stages import LoaderStages
from feedbench.commands.tune.jobs.timed import LoaderJob
from feedbench.commands.tune.result import Stages
from feedbench.commands.tune.search import PREFETCHES, Performance, Setting, parallel_counts
from feedbench.commands.tune.trials import Target
from feedbench.data.source import Array
from feedbench.devices.choice import DeviceSpec
from feedbench.errors import FeedbenchError
from feedbench.jobs.runner import Runner
from feedbench.jobs.server_handle import ServerSpec
from feedbench.machine.cores import cores_per_replica

_LEAST_WARM_UP = 4
_SHARDING_NOTES = {
    "shards": "Two workers gave different samples in the first {count} of each. Check that "
    "this IterableDataset shares out all its samples, and among as many workers as are chosen.",
    "repeats": "Each worker gives all of this IterableDataset's samples, so more than one would "
    "repeat them, and none such was tried. Share its samples out by "
    "torch.utils.data.get_worker_info() to use more.",
    "unknown": "It is not clear whether more workers would repeat this IterableDataset's samples, "
    "so none were added. If it shares them out, give it the most workers that you would allow.",
}


class LoaderTarget(Target):
    server = ServerSpec(None, (LoaderJob.__module__, "torch"))

    def __init__(self, loader: Any, device: DeviceSpec, gpus: int) -> None:
        if type(loader).__iter__ is not sys.modules["torch"].utils.data.DataLoader.__iter__:
            raise FeedbenchError(
                f"{type(loader).__name__} iterates in its own way, which tune cannot copy. Give it "
                "a plain DataLoader with the same dataset, sampler and collate_fn."
            )
        self._loader, self.device, self.gpus, self.notes = loader, device, gpus, []
        self.given = _setting(loader.num_workers, loader.persistent_workers, loader.prefetch_factor)
        self._epoch_steps, self._stored = _length(loader), Path()
        if self._epoch_steps == 0:
            raise FeedbenchError("The DataLoader has no batches. Check its dataset and drop_last.")
        if loader.pin_memory:
            self.notes.append("pin_memory is kept, but its cost is not measured: no GPU is used.")

    def described(self) -> dict[str, Any]:
        return {
            "name": "DataLoader",
            "data": type(self._loader.dataset).__name__,
            "samples": _length(self._loader.dataset),
            "batch_size": self._loader.batch_size,
        }

    def floor(self, runner: Runner, steps: int) -> Performance:
        self._stored = users_loader.pack(self._loader, runner.scratch / "loader.pickle")
        work = LoaderJob(self._stored, None, 1000 * self.step_s, self.gpus, 1, steps)
        return self._timed(runner, "Measuring the floor", work, self.step_s)

    def space(self, runner: Runner, spare_bytes: int) -> list[Setting]:
        now = self._loader.num_workers
        counts = parallel_counts(0, cores_per_replica(self.gpus), now)
        if users_loader.is_stream(self._loader.dataset):
            verdict = self._sharding(runner)
            most = {"shards": counts[-1], "repeats": 1, "unknown": max(1, now)}[verdict]
            counts = [count for count in counts if count <= most]
        # Workers that last cost nothing more, so they are never taken away.
        lastings = (True,) if self._loader.persistent_workers else (False, True)
        every = (_setting(n, each, p) for n in counts for each in lastings for p in PREFETCHES)
        return sorted(set(every))

    def probe(self, runner: Runner, title: str, setting: Setting, least_steps: int) -> Performance:
        workers = max(1, setting.parallel)  # whose batches come all at once
        timed = workers * math.ceil(least_steps / workers)
        work = LoaderJob(self._stored, setting.keywords, 0, self.gpus, workers, timed)
        return self._timed(runner, title, work, 0)

    def trial(self, runner: Runner, title: str, setting: Setting, least_steps: int) -> Performance:
        warm_up, whole = max(_LEAST_WARM_UP, setting.depth), self._epoch_steps
        step_ms = 1000 * self.step_s
        work = LoaderJob(self._stored, setting.keywords, step_ms, self.gpus, warm_up, least_steps)
        if whole is not None and whole > least_steps:
            work = replace(work, epoch_steps=least_steps)
            weigh = partial(mean_over_an_epoch, restart=warm_up, whole=whole)
            return self._timed(runner, title, work, self.step_s, weigh)
        if whole is not None:
            work = replace(work, timed=whole * math.ceil(least_steps / whole))
        return self._timed(runner, title, work, self.step_s)

    def stages(self, runner: Runner) -> Stages:
        (costs,) = runner.run("Timing each stage", LoaderStages(self._stored), self.server).outcomes
        return Stages(costs, "your own code, on one thread and with no workers")

    def code(self, setting: Setting) -> str:
        kept = users_loader.kept(self._loader, with_workers=setting.parallel > 0)
        return snippet.for_loader(setting, kept)

    def _sharding(self, runner: Runner) -> str:
        title = "Checking whether workers repeat samples"
        (found,) = runner.run(title, sharding.ShardingJob(self._stored), self.server).outcomes
        if found.verdict != "shards" or found.samples is None:
            self.notes.append(_SHARDING_NOTES[found.verdict].format(count=sharding.LOOKED_AT))
        if self._epoch_steps is None and found.samples:
            self._epoch_steps = math.ceil(found.samples / (self._loader.batch_size or 1))
        if self._epoch_steps is None:
            self.notes.append("The dataset has no length, so a trial may not reach an epoch's end.")
        return found.verdict


def mean_over_an_epoch(seconds: Array, restart: int, whole: int) -> float:
    """Returns the mean step of an epoch of `whole` steps, from the seconds of fewer.

    The last `restart` of them begin an epoch, and so come only once in it.
    """
    return float(seconds.sum() + (whole - len(seconds)) * seconds[:-restart].mean()) / whole


def _setting(workers: int, lasting: bool, prefetch: int) -> Setting:
    if not workers:
        return Setting(0, 0, False, 0, 0, "DataLoader", {"num_workers": 0})
    keywords = {"num_workers": workers, "prefetch_factor": prefetch, "persistent_workers": lasting}
    return Setting(0, workers, lasting, prefetch, workers * prefetch, "DataLoader", keywords)


def _length(sized: Any) -> int | None:
    try:
        # Not through the loader's own `len`, which leaves a mark on it.
        if users_loader.is_loader(sized) and users_loader.is_stream(sized.dataset):
            return math.ceil(len(sized.dataset) / (sized.batch_size or 1))
        return len(sized)
    except (TypeError, NotImplementedError):
        return None
