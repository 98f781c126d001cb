"""Sets a FetchCheck on each early pass of a DataLoader, and samples its workers' stacks."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

from ..facts import FETCHES, FetchFacts, PassTag
from ..hook import Hook
from ..places import Tally
from ..recorder import Recorder
from .fetch import FetchCheck

CHECKED_PASSES = 5
# A process hands its `_config` to its children however they are started, so this key in it tells
# a worker whose it is.
TAG = "feedbench"
_BUDGET_S, _WORKERS_BUDGET_S = 0.004, 0.03  # for the checksums of a stream's pass
_BUSY = 0.25
_SAVED_AFTER = (2, 4, 16)  # fetches

opening = threading.local()  # `.tag`, while this thread opens a pass


def process_config() -> Any:
    return sys.modules["multiprocessing"].current_process()._config


class Fetchers:
    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook = recorder, hook
        self._generation = -1
        self._worker: PassTag | None = None

    def _own_record(self) -> None:
        if self._generation != self._recorder.generation:
            self._generation = self._recorder.generation
            self._worker = None
            self._checks: list[FetchCheck] = []
            self._starting, self._stages = Tally(), Tally()
            self._recorder.add_section(FETCHES, self._record)

    def worker_starts(self, *_: Any, **__: Any) -> None:
        opening.tag = None
        self._own_record()
        tag: PassTag | None = process_config().pop(TAG, None)
        if tag and tag["opening"] < CHECKED_PASSES:
            self._began, self._busy_s = time.monotonic(), 0.0
            self._worker = {**tag, "start_s": self._began - tag["opened"]}
            self._recorder.start()
            self._recorder.sampler.watch(self._starting, self._hook.observed_frame())

    def fetcher_made(self, _: Any, fetcher: Any, error: BaseException | None) -> None:
        self._own_record()
        tag: PassTag | None
        tag, budget_s = getattr(opening, "tag", None), _BUDGET_S
        if tag is None and self._worker:
            worker = sys.modules["torch"].utils.data.get_worker_info().id
            tag, budget_s = {**self._worker, "worker": worker}, _WORKERS_BUDGET_S
            self._worker["opening"] += 1  # for a persistent worker's next pass
        if error is None and tag and tag["opening"] < CHECKED_PASSES:
            fetcher.feedbench_check = FetchCheck(fetcher, tag, budget_s, self._hook)
            self._checks.append(fetcher.feedbench_check)

    def fetching(self, fetcher: Any, possibly_batched_index: Any) -> Any:
        check = getattr(fetcher, "feedbench_check", None)
        if check is None:
            return None
        if check.wants(possibly_batched_index):
            began = check.before(fetcher, possibly_batched_index)
        elif self._worker:
            check, began = None, time.monotonic()
        else:
            return None
        if self._worker and self._busy_s > _BUSY * (began - self._began):
            self._recorder.sampler.watch(self._stages, self._hook.observed_frame())
        return check, began

    def fetched(self, state: Any, batch: Any, error: BaseException | None) -> None:
        check, began = state
        if self._worker:
            self._recorder.sampler.unwatch()
            self._busy_s += time.monotonic() - began
        if check:
            check.after(began, batch)
            self._recorder.took_itself(check.own_s)
        # A persistent worker may be killed, or still be running, when its record is read.
        if self._worker and (error or (check and check.fetches in _SAVED_AFTER)):
            self._recorder.save()

    def _record(self) -> FetchFacts:
        return {
            "passes": [check.record() for check in list(self._checks)],
            "starting": self._starting.record(),
            "stages": self._stages.record(),
        }


def install(recorder: Recorder, hook: Hook) -> None:
    fetch = sys.modules["torch.utils.data._utils.fetch"]
    kind = sys.modules["torch.utils.data.dataloader"]._DatasetKind
    fetches = Fetchers(recorder, hook)
    hook.observe(
        sys.modules["torch.utils.data._utils.worker"], "_worker_loop", fetches.worker_starts
    )
    hook.observe(kind, "create_fetcher", lambda *_, **__: True, fetches.fetcher_made)
    for fetcher in (fetch._MapDatasetFetcher, fetch._IterableDatasetFetcher):
        hook.observe(fetcher, "fetch", fetches.fetching, fetches.fetched)
