"""Follows a DataLoader's fetches, in the script or its workers. It sets a FetchCheck on each early
pass and a FetchMeter on every one, and samples the stacks of busy workers.
"""

from __future__ import annotations

import functools
import os
import sys
import threading
import time
from typing import Any

from ..facts import FETCHES, FetchFacts, PassTag
from ..facts.costs import COSTS, CostFacts
from ..hook import Hook, hide_frame
from ..loader import Loader
from ..places import Tally
from ..recorder import Recorder
from .fetch import FetchCheck
from .meter import STAMPED, FetchMeter
from .sources import Pinning, Source
from .ways import Ways, WaysTally

CHECKED_PASSES = 5
# A process hands its `_config` to its children however they are started, so this key in it tells
# a worker whose it is.
TAG = "feedbench"
_BUDGET_S, _WORKERS_BUDGET_S = 0.004, 0.03  # for the checksums of a stream's pass
_BUSY_WORKER, _BUSY_THREAD = 0.25, 0.5  # of its time, from which it is worth a close look
_BATCHES_DESCRIBED = 2
_HURRIED_SAMPLES, _HURRIED_FOR_S = 1000, 0.25

opening = threading.local()  # `.tag`, while this thread opens a pass


def process_config() -> Any:
    return sys.modules["multiprocessing"].current_process()._config


class Fetchers:
    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook = recorder, hook
        self._generation = -1
        self._worker: PassTag | None = None
        self.pinning, self.ways = Pinning(), Ways(recorder)

    def _own_record(self) -> None:
        if self._generation != self._recorder.generation:
            self._generation = self._recorder.generation
            self._worker = None
            self._checks: list[FetchCheck] = []
            self._sources: dict[int, Source] = {}  # by the loader's number, as are the meters
            self._meters: dict[int, FetchMeter] = {}
            self._starting, self._stages = Tally(), WaysTally()
            self._recorder.add_section(FETCHES, self._record)
            self._recorder.add_section(COSTS, self._costs)

    def pass_opens(self, loader: Loader, source: Any) -> None:
        self._own_record()
        if loader.number not in self._sources:
            self._sources[loader.number] = Source(loader, source)

    def batch_came(self, loader: Loader, batch: Any) -> None:
        if loader.batches + loader.background_batches <= _BATCHES_DESCRIBED:
            self._hook.call(lambda: self._sources[loader.number].gave(batch))

    def worker_starts(self, *_: Any, **__: Any) -> None:
        if self._become_worker():
            self._recorder.sampler.watch(self._starting, self._hook.observed_frame())

    def _become_worker(self) -> bool:
        opening.tag = None
        self._own_record()
        tag: PassTag | None = process_config().pop(TAG, None)
        if tag and tag["opening"] < CHECKED_PASSES:
            self._worker = {**tag, "start_s": time.monotonic() - tag["opened"]}
            self._recorder.start()
        return self._worker is not None

    def fetcher_made(self, _: Any, fetcher: Any, error: BaseException | None) -> None:
        self._own_record()
        worker = sys.modules["torch"].utils.data.get_worker_info()
        if worker and TAG in process_config():  # its loop is not PyTorch's own, as in torchdata
            self._become_worker()
        tag: PassTag | None
        tag, budget_s = getattr(opening, "tag", None), _BUDGET_S
        if tag is None and self._worker and fetcher and fetcher.dataset is worker.dataset:
            tag, budget_s = {**self._worker, "worker": worker.id}, _WORKERS_BUDGET_S
            self._worker["opening"] += 1  # for a persistent worker's next pass
        if error or not tag:
            return
        check = None
        if tag["opening"] < CHECKED_PASSES:
            check = FetchCheck(fetcher, tag, budget_s, self._hook)
            self._checks.append(check)
        source = self._sources.get(tag["loader"]) if tag["owner"] == os.getpid() else None
        if tag["loader"] not in self._meters:
            self._meters[tag["loader"]] = FetchMeter(
                tag, (source and source.stages) or self._stages
            )
        meter = self._meters[tag["loader"]]
        meter.opened(fetcher)
        fetcher.feedbench_check = check
        fetcher.feedbench_meter = meter, source and source.loader

    def fetching(self, fetcher: Any, possibly_batched_index: Any) -> Any:
        meter, loader = getattr(fetcher, "feedbench_meter", (None, None))
        if meter is None:
            return None
        check, timing, is_watched = fetcher.feedbench_check, None, False
        entered = time.monotonic()
        if loader is None:
            is_watched = meter.is_busy(_BUSY_WORKER)
            timing = meter.begin(fetcher, possibly_batched_index, closely=True)
        elif loader.background_batches and not self._recorder.in_training_thread:
            is_watched = meter.is_busy(_BUSY_THREAD)
            timing = meter.begin(fetcher, possibly_batched_index, closely=is_watched)
        elif loader.is_slow:  # and so its own hook samples the stack
            timing = meter.begin(fetcher, possibly_batched_index, closely=True)
            # Stages need many samples, whose cost cannot mislead where the wait is this plain.
            if (
                loader.times.wait_s > loader.times.step_s
                and meter.stages.samples < _HURRIED_SAMPLES
            ):
                self._recorder.sampler.hurries_until = time.monotonic() + _HURRIED_FOR_S
        if timing:
            self._recorder.took_itself(time.monotonic() - entered)
        # The check comes second, or it would count the files that the meter reads.
        if check and check.wants(possibly_batched_index):
            self.ways.show_samples(fetcher, check)
            began = check.before(fetcher, possibly_batched_index)
        elif timing:
            check = began = None
        else:
            return None
        if is_watched:
            self._recorder.sampler.watch(meter.stages, self._hook.observed_frame())
        return check, began, meter, timing, is_watched

    def fetched(self, state: Any, batch: Any, error: BaseException | None) -> None:
        check, began, meter, timing, is_watched = state
        if self._worker or is_watched:
            self._recorder.sampler.unwatch()
        if check:
            self.ways.stop_showing()
            check.after(began, batch)
            self._recorder.took_itself(check.own_s)
        if timing:
            entered = time.monotonic()
            meter.end(timing, error, check.own_s if check else 0)
            self._recorder.took_itself(time.monotonic() - entered)
        # A persistent worker may be killed, or still be running, when its record is read.
        if self._worker and meter.has_news:
            self._recorder.save()

    def _record(self) -> FetchFacts:
        return {
            "passes": [check.record() for check in list(self._checks)],
            "starting": self._starting.record(),
            "stages": self._stages.record(),
        }

    def _costs(self) -> CostFacts:
        return {
            "meters": [meter.record() for meter in list(self._meters.values())],
            "sources": [source.record() for source in list(self._sources.values())],
            "pinning_s": 0.0 if self._worker else self.pinning.seconds(),
        }


def _with_stamped_indices(fetch: Any) -> Any:
    """Wraps `fetch` so that it takes the FetchMeter's copy of its indices, when there is one."""

    @functools.wraps(fetch)
    def stamped(self: Any, possibly_batched_index: Any) -> Any:
        try:
            return fetch(self, self.__dict__.pop(STAMPED, possibly_batched_index))
        except BaseException as error:
            hide_frame(error)
            raise

    return stamped


def install(recorder: Recorder, hook: Hook) -> None:
    utils = sys.modules["torch.utils.data._utils"]
    kind = sys.modules["torch.utils.data.dataloader"]._DatasetKind
    fetches = Fetchers(recorder, hook)
    # That module imports this one, and is installed first.
    loaders = recorder.shared[sys.modules[f"{__package__}.loader"].DataLoaders]
    loaders.on_opening.append(functools.partial(hook.call, fetches.pass_opens))
    loaders.on_opening.append(fetches.ways.opening)
    loaders.on_batch.append(fetches.batch_came)
    hook.observe(utils.worker, "_worker_loop", fetches.worker_starts)
    hook.observe(utils.pin_memory, "_pin_memory_loop", fetches.pinning.starts, fetches.pinning.ends)
    hook.observe(kind, "create_fetcher", lambda *_, **__: True, fetches.fetcher_made)
    by_index = utils.fetch._MapDatasetFetcher
    hook.replace(by_index, "fetch", _with_stamped_indices(by_index.fetch))
    for fetcher in (by_index, utils.fetch._IterableDatasetFetcher):
        hook.observe(fetcher, "fetch", fetches.fetching, fetches.fetched)
