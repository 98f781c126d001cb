"""Tunes a user's own DataLoader, and may turn to `feedbench.DataLoader` and its cache."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from feedbench.commands.tune import snippet
from feedbench.commands.tune.jobs import sharding, users_loader
from feedbench.commands.tune.jobs.stages import LoaderStages
from feedbench.commands.tune.jobs.timed import LoaderJob
from feedbench.commands.tune.jobs.users_loader import FAST, FAST_STATEFUL, STATEFUL, STOCK
from feedbench.commands.tune.jobs.ways import Ways, WaysJob
from feedbench.commands.tune.result import Stages
from feedbench.commands.tune.search import PREFETCHES, Performance, Setting, parallel_counts
from feedbench.commands.tune.trials import Target
from feedbench.data.source import Array
from feedbench.devices.choice import DeviceSpec
from feedbench.errors import FeedbenchError
from feedbench.jobs.runner import JobFailed, Runner
from feedbench.jobs.server_handle import ServerSpec
from feedbench.machine.cores import cores_per_replica
from feedbench.units import size_text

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
_FAST = {STOCK: FAST, FAST: FAST, STATEFUL: FAST_STATEFUL, FAST_STATEFUL: FAST_STATEFUL}


class LoaderTarget(Target):
    server = ServerSpec(None, (LoaderJob.__module__, "torch", users_loader.CLASSES[FAST]))

    def __init__(self, given: Any, device: DeviceSpec, gpus: int, *, cache: bool) -> None:
        self._loader = loader = users_loader.inside(given)
        self._is_prepared, self._class = loader is not given, users_loader.class_of(loader)
        self.device, self.gpus, self.notes = device, gpus, []
        self._may_cache, self._cache_bytes, self._has_images = cache, 0, False
        is_cached = self._class.startswith("fb.") and loader.cache
        workers = loader.num_workers, loader.persistent_workers, loader.prefetch_factor
        self.given: Setting = _setting(*workers, self._class, is_cached)
        is_stateful = self._class.endswith(STATEFUL)
        self._of_its_class = ["snapshot_every_n_steps"] if is_stateful else []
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
            "batch_size": self._loader.batch_size
            or getattr(self._loader.batch_sampler, "batch_size", None),
        }

    def floor(self, runner: Runner, steps: int) -> Performance:
        self._stored = runner.scratch / "loader.pickle"
        modules = users_loader.pack(self._loader, self._stored)
        self.server = ServerSpec(None, (*self.server.modules, *modules))  # or each job imports them
        work = LoaderJob(self._stored, STOCK, None, 1000 * self.step_s, self.gpus, 1, steps)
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
        every = product(counts, lastings, PREFETCHES, list(self._forms(runner, spare_bytes)))
        return sorted({_setting(n, lasting, p, *form) for n, lasting, p, form in every})

    def probe(self, runner: Runner, title: str, setting: Setting, least_steps: int) -> Performance:
        workers = max(1, setting.parallel)  # whose batches come all at once
        timed = workers * math.ceil(least_steps / workers)
        work = self._job(setting, 0, workers, timed)
        return self._timed(runner, title, work, 0)

    def trial(self, runner: Runner, title: str, setting: Setting, least_steps: int) -> Performance:
        warm_up, whole = max(_LEAST_WARM_UP, setting.depth), self._epoch_steps
        work = self._job(setting, 1000 * self.step_s, warm_up, least_steps)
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
        kept += self._of_its_class
        if self._is_prepared and users_loader.is_trainers(self._loader):
            return snippet.for_trainer(setting, kept)
        return snippet.for_loader(setting, kept, is_prepared=self._is_prepared)

    def cache_bytes(self, setting: Setting) -> int:
        return self._cache_bytes if setting.keywords.get("cache") else 0

    def side_effects(self, setting: Setting) -> list[str]:
        given, said = self.given, []
        if (setting.parallel, setting.lasting) != (given.parallel, given.lasting):
            said.append(
                "This choice changes the random numbers: with the same seed, augmentation and the "
                "order may differ from those of the loader as given. Their distributions do not."
            )
            if users_loader.is_stream(self._loader.dataset) and setting.parallel != given.parallel:
                said[0] = (
                    "This choice changes the random numbers and the order, since the stream is "
                    "shared out among another number of workers."
                )
        if setting.lasting and not given.lasting:
            said.append("Persistent workers miss any change to the dataset between epochs.")
        if self._of_its_class and setting.parallel != given.parallel:
            said.append("A state that was saved with another number of workers cannot be loaded.")
        if self._has_images and setting.builder != given.builder:
            said.append("fb.DataLoader draws the same numbers, but may round a pixel differently.")
        if setting.keywords.get("cache"):
            said.append("The figures are for a full cache. The epoch that fills it is slower.")
        return said

    def _job(self, setting: Setting, step_ms: float, warm_up: int, timed: int) -> LoaderJob:
        keywords = {name: getattr(self._loader, name) for name in self._of_its_class}
        keywords |= setting.keywords
        return LoaderJob(
            self._stored, setting.builder, keywords, step_ms, self.gpus, warm_up, timed
        )

    def _forms(self, runner: Runner, spare_bytes: int) -> Iterator[tuple[str, bool]]:
        """Yields each class that is worth trying, with whether it caches."""
        yield self._class, False
        loader, fast = self._loader, _FAST[self._class]
        if users_loader.is_stream(loader.dataset) or loader.batch_sampler is None:
            return
        if fast != self._class and self._ways(runner, cache=False).used:
            yield fast, False
        elif fast != self._class:
            self.notes.append("fb.DataLoader found no faster way for this dataset.")
        if self._may_cache and "cache" in (found := self._ways(runner, cache=True)).used:
            self._cache_bytes = round(found.cached_bytes_each * len(loader.dataset))
            if self._cache_bytes <= spare_bytes:
                yield fast, True
            else:
                self.notes.append(
                    f"cache=True was not tried: it would take {size_text(self._cache_bytes)}, "
                    "which is more than the memory budget leaves."
                )

    def _ways(self, runner: Runner, *, cache: bool) -> Ways:
        name = "cache=True" if cache else FAST
        work = WaysJob(self._stored, min(1, self._loader.num_workers), cache)
        try:
            found: Ways = runner.run(f"Seeing what {name} can do", work, self.server).outcomes[0]
        except JobFailed as failure:
            self.notes.append(f"{name} could not be tried: {failure}.")
            return Ways((), 0)
        self._has_images |= "images" in found.used
        return found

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


def _setting(
    workers: int, lasting: bool, prefetch: int, class_name: str = STOCK, is_cached: bool = False
) -> Setting:
    form, cache = class_name.startswith("fb.") + is_cached, {"cache": True} if is_cached else {}
    if not workers:
        return Setting(form, 0, False, 0, 0, class_name, {"num_workers": 0, **cache})
    keywords = {"num_workers": workers, "prefetch_factor": prefetch, "persistent_workers": lasting}
    return Setting(
        form, workers, lasting, prefetch, workers * prefetch, class_name, keywords | cache
    )


def _length(sized: Any) -> int | None:
    try:
        # Not through the loader's own `len`, which leaves a mark on it.
        if users_loader.is_loader(sized) and users_loader.is_stream(sized.dataset):
            return math.ceil(len(sized.dataset) / (sized.batch_size or 1))
        return len(sized)
    except (TypeError, NotImplementedError):
        return None
