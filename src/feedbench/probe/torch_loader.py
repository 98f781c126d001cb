"""Times the script's calls to a DataLoader, and notes the order of its indices."""

from __future__ import annotations

import os
import sys
import threading
import time
import weakref
from functools import partial
from typing import Any

from . import places, samples, torch_facts, torch_workers
from .clock import BATCH, ENDED, OPENED
from .hook import Hook
from .loader import Loader
from .recorder import Recorder
from .torch_fetch import index_number

_INDICES_KEPT = 2048


class _ByIdentity:
    """Like a WeakKeyDictionary, for objects that may not be hashable."""

    def __init__(self) -> None:
        self.by_id: dict[int, Any] = {}
        self._references: dict[int, Any] = {}

    def get(self, key: Any) -> Any:
        return self.by_id.get(id(key))

    def put(self, key: Any, value: Any) -> None:
        # A callback in Python would discard what a signal handler raised in it.
        forgetting = (partial(each.pop, id(key)) for each in (self.by_id, self._references))
        self._references[id(key)] = [weakref.ref(key, forget) for forget in forgetting]
        self.by_id[id(key)] = value


class _Followed:
    def __init__(self, loader: Loader, generation: int) -> None:
        self.loader, self.generation = loader, generation
        self.openings = 0
        self.checked: dict[str, Any] | None = None  # the present pass, if it is an early one
        self.indices: list[int] | None = None  # of that pass, while more are wanted
        self.starting = places.Tally()


class DataLoaders:
    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook = recorder, hook
        self._torch = sys.modules["torch"]
        self._made_at, self._known = _ByIdentity(), _ByIdentity()
        self._indexing: dict[int, _Followed] = {}  # by the thread that is in a call to it
        self._is_grad_enabled = self._torch.is_grad_enabled
        self._optimizers = 0

    def making(self, source: Any, *_: Any, **__: Any) -> None:
        self._made_at.put(source, places.callers())

    def optimizer_made(self, *_: Any, **__: Any) -> None:
        """It begins another training, as in a sweep, which may rightly repeat the last one's."""
        self._optimizers += 1

    def _is_indices(self, batch: Any) -> bool:
        return (
            type(batch) is self._torch.Tensor
            and batch.dim() == 1
            and batch.dtype == self._torch.int64
        )

    def _followed(self, source: Any) -> _Followed:
        known: _Followed | None = self._known.get(source)
        if known and known.generation == self._recorder.generation:
            return known
        callers, facts = self._made_at.get(source) or places.callers(), torch_facts.of(source)
        key = callers[:3], facts["dataset"], facts["sampler"], facts["size"]
        loader = self._recorder.loader("DataLoader", key, source, callers[0] if callers else None)
        loader.facts.update(facts)
        loader.facts.setdefault("openings", [])
        known = self._known.get(loader) or _Followed(loader, self._recorder.generation)
        self._known.put(loader, known)
        self._known.put(source, known)
        return known

    def opening(self, source: Any) -> Any:
        if self._torch.utils.data.get_worker_info() is not None:
            return None  # a loader inside a dataset is part of that dataset's work
        followed = self._followed(source)
        loader = followed.loader
        began = self._recorder.begin(loader)
        followed.checked = followed.indices = None
        if followed.openings < torch_workers.CHECKED_PASSES:
            followed.checked = {"indices": [], "batches": 0}
            loader.facts["openings"].append(followed.checked)
            if loader.facts["size"] is not None:
                followed.indices = followed.checked["indices"]
        self._indexing[threading.get_ident()] = followed
        torch_workers.opening.tag = _config()[torch_workers.TAG] = {
            "owner": os.getpid(),
            "loader": loader.number,
            "opening": followed.openings,
            "size": loader.facts["size"],
            "opened": time.monotonic(),
        }
        followed.openings += 1
        if source.num_workers and getattr(source, "_iterator", None) is None:
            loader.facts["worker_starts"] = loader.facts.get("worker_starts", 0) + 1
        if began is not None and not source.num_workers:
            self._recorder.sampler.watch(followed.starting, self._hook.observed_frame())
        return followed, began

    def opened(self, state: Any, iterator: Any, error: BaseException | None) -> None:
        followed, began = state
        torch_workers.opening.tag = None
        _config().pop(torch_workers.TAG, None)
        if error is None:
            self._known.put(iterator, followed)
        self._indexing.pop(threading.get_ident(), None)
        if began is not None:
            self._recorder.sampler.unwatch()
        self._recorder.end(followed.loader, began, OPENED)
        _note_error(followed.loader, error)

    def fetching(self, iterator: Any) -> Any:
        followed = self._known.by_id.get(id(iterator))
        if followed is None or followed.generation != self._recorder.generation:
            if self._torch.utils.data.get_worker_info() is None:
                self._recorder.not_checked("a pass over a DataLoader whose start was not seen")
            return None
        loader = followed.loader
        began = self._recorder.begin(loader)
        if followed.indices is not None or self._indexing:  # a dataset may use another loader
            self._indexing[threading.get_ident()] = followed
        # Workers watch their own start.
        is_telling = not loader.facts["workers"] if loader.fresh else loader.is_slow
        is_watched = is_telling and began is not None
        if is_watched:
            tally = followed.starting if loader.fresh else loader.stages
            self._recorder.sampler.watch(tally, self._hook.observed_frame())
        return followed, began, is_watched

    def fetched(self, state: Any, batch: Any, error: BaseException | None) -> None:
        followed, began, is_watched = state
        loader, was_fresh = followed.loader, followed.loader.fresh
        if self._indexing:
            self._indexing.pop(threading.get_ident(), None)
        if is_watched:
            self._recorder.sampler.unwatch()
        self._recorder.end(loader, began, ENDED if error else BATCH)
        if error:
            _note_error(loader, error)
            return
        loader.evaluated += not self._is_grad_enabled()
        if followed.checked:
            followed.checked["batches"] += 1
            if followed.checked["batches"] <= 2:
                followed.checked["training"] = self._optimizers
                loader.facts["gives_indices"] = self._is_indices(batch)
                size = samples.size_of(batch) or 0
                loader.facts["batch_bytes"] = max(size, loader.facts.get("batch_bytes", 0))
        if was_fresh and not loader.facts["workers"]:
            loader.facts["starting"] = followed.starting.record()

    def indexing(self, iterator: Any) -> Any:
        return self._indexing.get(threading.get_ident()) if self._indexing else None

    def indexed(self, followed: _Followed, indices: Any, error: BaseException | None) -> None:
        kept = followed.indices
        indices = indices.tolist() if hasattr(indices, "tolist") else indices
        if error is None and indices != [] and kept is not None:
            some = indices[:_INDICES_KEPT] if isinstance(indices, list) else [indices]
            kept.extend(some if type(some[0]) is type(some[-1]) is int else map(index_number, some))
            if len(kept) >= _INDICES_KEPT:
                followed.indices = None


def _note_error(loader: Loader, error: BaseException | None) -> None:
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        text = f"{type(error).__name__}: {error}"
        loader.facts["error"] = text if len(text) < 900 else text[:300] + text[-600:]


def _config() -> Any:
    return sys.modules["multiprocessing"].current_process()._config


def install(recorder: Recorder, hook: Hook) -> None:
    module, loaders = sys.modules["torch.utils.data.dataloader"], DataLoaders(recorder, hook)
    hook.observe(sys.modules["torch"].optim.Optimizer, "__init__", loaders.optimizer_made)
    hook.observe(module.DataLoader, "__init__", loaders.making)
    hook.observe(module.DataLoader, "__iter__", loaders.opening, loaders.opened)
    hook.observe(module._BaseDataLoaderIter, "__next__", loaders.fetching, loaders.fetched)
    hook.observe(module._BaseDataLoaderIter, "_next_index", loaders.indexing, loaders.indexed)
