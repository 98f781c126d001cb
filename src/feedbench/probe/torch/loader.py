"""Times the script's calls to a DataLoader, and notes the order of its indices.

A pass opens when an iterator is made or reset. The iterators are watched, and not `__iter__`,
since a subclass of DataLoader may come by them in its own way.
"""

from __future__ import annotations

import os
import sys
import time
import weakref
from typing import Any, Callable, Hashable

from .. import handlers, places
from ..clock import BATCH, ENDED, OPENED
from ..data import samples
from ..facts import LoaderFacts, Opening, PassTag
from ..hook import Hook
from ..loader import Loader
from ..objects import ByIdentity
from ..recorder import Recorder
from . import settings, ways, workers
from .endings import Endings
from .fetch import index_number
from .origins import Origins

_INDICES_KEPT, _BATCHES_SHOWN, _KEYS_KEPT = 2048, 512, 256


class _LoaderState:
    def __init__(self, loader: Loader, generation: int) -> None:
        self.loader, self.generation = loader, generation
        self.openings = 0
        self.opened = 0.0  # the moment of the latest
        self.data = 0  # as in an Opening
        self.numbered = 0  # samples of that data
        self.batches_a_round = 0
        self.starting = places.Tally()


class _Pass:
    def __init__(self, followed: _LoaderState) -> None:
        self.followed = followed
        self.checked: Opening | None = None  # if it is an early one
        self.wants_indices = False
        self.numbering: settings.Numbering | None = None


class DataLoaders:
    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook = recorder, hook
        self._torch = sys.modules["torch"]
        self.origins, self._numbers = Origins(), settings.Numbers()
        self._states, self._passes = ByIdentity(), ByIdentity()  # the latter by their iterators
        self._trials = ByIdentity()  # iterators that are not the script's own
        self._latest: dict[Hashable, _LoaderState] = {}
        self._opening: set[int] = set()  # iterators, by their ids
        self._endings = Endings(recorder, hook)
        self._is_grad_enabled = self._torch.is_grad_enabled
        self._optimizers = 0
        # Other hooks add to these. The first are given a Loader and the script's DataLoader before
        # each pass, and the second a Loader and each of its early batches.
        self.on_opening: list[Callable[[Loader, Any], Any]] = []
        self.on_batch: list[Callable[[Loader, Any], Any]] = []
        self.on_optimizer: list[Callable[[], Any]] = []  # called as each one is made

    def follow(self, kind: Any) -> None:
        """Watches a class of iterators, and those derived from it."""
        for name in ("__init__", "_reset"):
            if name in vars(kind):
                self._hook.observe(kind, name, self.opening, self.opened)
        for derived in kind.__subclasses__():
            self.follow(derived)

    def optimizer_made(self, *_: Any, **__: Any) -> None:
        """Notes another training, as in a sweep, which may rightly repeat the last one's order."""
        self._optimizers += 1
        for listener in self.on_optimizer:
            listener()

    def _is_indices(self, batch: Any) -> bool:
        return (
            type(batch) is self._torch.Tensor
            and batch.dim() == 1
            and batch.dtype == self._torch.int64
        )

    def _state_of(self, source: Any) -> _LoaderState:
        generation = self._recorder.generation
        known: _LoaderState | None = self._states.get(source)
        if known and known.generation == generation and known.loader.holder() is source:
            return known
        origin, facts = self.origins.of(source), settings.of(source)
        key = origin.lines, origin.functions, facts["dataset"], facts["sampler"], facts["size"]
        last = None if known else self._latest.get(key)
        if last and last.generation == generation and last.opened < origin.moment:
            # It was made to replace the last, which may live on: Accelerate keeps every loader.
            loader, last.loader.holder = last.loader, weakref.ref(source)
        else:
            loader = self._recorder.loader(
                "DataLoader", key, source, next(iter(origin.lines), None)
            )
        self._endings.add_section()
        loader.facts.update(facts)
        loader.facts.setdefault("openings", [])
        known = self._states.get(loader) or _LoaderState(loader, generation)
        data = self._numbers.of(source.dataset if _reads_all(facts) else source)
        if known.openings >= workers.CHECKED_PASSES and data != known.data:
            loader.facts.setdefault("other_data_from", time.monotonic())
        known.numbered *= data == known.data
        known.data, known.batches_a_round = data, settings.batches_a_round(source)
        self._states.put(loader, known)
        self._states.put(source, known)
        if key in self._latest or len(self._latest) < _KEYS_KEPT:
            self._latest[key] = known
        return known

    def opening(self, iterator: Any, loader: Any = None, *_: Any, **__: Any) -> Any:
        data, source = self._torch.utils.data, loader
        if id(iterator) in self._opening or not issubclass(type(source), data.DataLoader):
            return None
        if data.get_worker_info() is not None:
            return None  # a loader inside a dataset is part of that dataset's work
        if ways.is_a_trial(source):
            self._trials.put(iterator, True)
            return None
        followed = self._state_of(source)
        loader, facts = followed.loader, followed.loader.facts
        # `feedbench.DataLoader` may do without those that it was given.
        is_here = issubclass(type(iterator), data.dataloader._SingleProcessDataLoaderIter)
        facts["workers"] = 0 if is_here else source.num_workers
        for listener in self.on_opening:
            listener(loader, source)
        began = self._recorder.begin(loader)
        this = _Pass(followed)
        if followed.openings < workers.CHECKED_PASSES:
            this.checked = {
                "indices": [],
                "samples": [],
                "data": followed.data,
                "batches": 0,
                "training": None,
                "began": None,
                "ended": False,
            }
            facts["openings"].append(this.checked)
            this.wants_indices = facts["size"] is not None
            if this.wants_indices and followed.numbered < _INDICES_KEPT:
                this.numbering = self._numbers.of_samples(source.dataset)
        if facts["workers"] and self._passes.get(iterator) is None:
            facts["worker_starts"] = facts.get("worker_starts", 0) + 1
        self._passes.put(iterator, this)
        self._opening.add(id(iterator))
        followed.opened, facts["opened_after"] = time.monotonic(), loader.batches
        tag: PassTag = {
            "owner": os.getpid(),
            "loader": loader.number,
            "opening": followed.openings,
            "size": facts["size"],
            "opened": followed.opened,
            "worker": None,
            "start_s": 0.0,
        }
        workers.opening.tag = workers.process_config()[workers.TAG] = tag
        followed.openings += 1
        if began is not None and not facts["workers"]:
            self._recorder.sampler.watch(followed.starting, self._hook.observed_frame())
        return followed, began, id(iterator)

    def opened(self, state: Any, _: Any, error: BaseException | None) -> None:
        followed, began, iterator = state
        workers.opening.tag = None
        workers.process_config().pop(workers.TAG, None)
        self._opening.discard(iterator)
        if began is not None:
            self._recorder.sampler.unwatch()
        self._recorder.end(followed.loader, began, OPENED)
        _note_error(followed.loader, error)

    def fetching(self, iterator: Any) -> Any:
        this = self._passes.by_id.get(id(iterator))
        if this is None or this.followed.generation != self._recorder.generation:
            if self._torch.utils.data.get_worker_info() is None and not self._trials.get(iterator):
                self._recorder.not_checked("a pass over a DataLoader whose start was not seen")
            return None
        if self._opening and id(iterator) in self._opening:
            return None  # it skips to where a checkpoint left off
        followed = this.followed
        loader = followed.loader
        began = self._recorder.begin(loader)
        # Workers watch their own start.
        is_telling = not loader.facts["workers"] if loader.fresh else loader.is_slow
        is_watched = is_telling and began is not None
        if is_watched:
            tally = followed.starting if loader.fresh else loader.stages
            self._recorder.sampler.watch(tally, self._hook.observed_frame())
        return this, began, is_watched

    def fetched(self, state: Any, batch: Any, error: BaseException | None) -> None:
        this: _Pass
        this, began, is_watched = state
        followed, checked = this.followed, this.checked
        loader, was_fresh = followed.loader, followed.loader.fresh
        if is_watched:
            self._recorder.sampler.unwatch()
        if began is not None and error and not isinstance(error, Exception):
            self._recorder.interrupt()
            return
        self._recorder.end(loader, began, ENDED if error else BATCH)
        if error:
            _note_error(loader, error)
            if isinstance(error, StopIteration):
                self._ran_out(this)
            return
        loader.evaluated += not self._is_grad_enabled()
        if followed.batches_a_round and not loader.batches % followed.batches_a_round:
            loader.epoch_ended = True
        if loader.batches + loader.background_batches <= _BATCHES_SHOWN:
            for listener in self.on_batch:
                listener(loader, batch)
        if checked:
            checked["batches"] += 1
            if checked["batches"] <= 2:
                checked["training"], checked["began"] = self._optimizers, time.monotonic()
                loader.facts["gives_indices"] = self._is_indices(batch)
                size = samples.size_of(batch) or 0
                loader.facts["batch_bytes"] = max(size, loader.facts.get("batch_bytes", 0))
        if was_fresh and not loader.facts["workers"]:
            loader.facts["starting"] = followed.starting.record()

    def _ran_out(self, this: _Pass) -> None:
        loader = this.followed.loader
        is_first = "ran_out_after" not in loader.facts
        loader.facts["ran_out_after"] = loader.batches
        if this.checked:
            this.checked["ended"] = True
        if is_first and loader.trained and self._recorder.world > 1:
            self._recorder.save()  # if the others have more batches, this rank may now be killed

    def indexing(self, iterator: Any) -> Any:
        this = self._passes.by_id.get(id(iterator))
        return this if this and this.wants_indices else None

    def indexed(self, this: _Pass, indices: Any, error: BaseException | None) -> None:
        indices = indices.tolist() if hasattr(indices, "tolist") else indices
        if error or this.checked is None or (isinstance(indices, list) and not indices):
            return
        some = indices[:_INDICES_KEPT] if isinstance(indices, list) else [indices]
        if not type(some[0]) is type(some[-1]) is int:
            this.numbering = this.numbering if hasattr(some[0], "__index__") else None
            some = list(map(index_number, some))
        kept = this.checked["indices"]
        kept.extend(some)
        if this.numbering:
            this.followed.numbered += len(some)
            try:
                this.checked["samples"].extend(this.numbering(some))
            except (LookupError, TypeError, ValueError) as fault:  # the dataset's to raise
                if handlers.raised(fault):
                    raise
                this.numbering = None
        if len(kept) >= _INDICES_KEPT:
            this.wants_indices, this.numbering = False, None


def _reads_all(facts: LoaderFacts) -> bool:
    """Tells whether the dataset alone decides which samples a loader and its ranks read."""
    size, length = facts["size"], facts["sampler_length"]
    return size is None or bool(facts["splits"]) or (length or 0) >= size


def _note_error(loader: Loader, error: BaseException | None) -> None:
    if isinstance(error, Exception) and not isinstance(error, StopIteration):
        text = f"{type(error).__name__}: {error}"
        loader.facts["error"] = text if len(text) < 900 else text[:300] + text[-600:]


def install(recorder: Recorder, hook: Hook) -> None:
    module, loaders = sys.modules["torch.utils.data.dataloader"], DataLoaders(recorder, hook)
    base = module._BaseDataLoaderIter
    recorder.shared[DataLoaders] = loaders

    def derived(kind: type, /, **options: Any) -> None:
        super(base, kind).__init_subclass__(**options)
        hook.call(loaders.follow, kind)

    hook.observe(sys.modules["torch"].optim.Optimizer, "__init__", loaders.optimizer_made)
    hook.observe(module.DataLoader, "__setattr__", loaders.origins.setting)
    for kind in base.__subclasses__():
        loaders.follow(kind)
    hook.replace(base, "__init_subclass__", classmethod(derived))
    hook.observe(base, "__next__", loaders.fetching, loaders.fetched)
    hook.observe(base, "_next_index", loaders.indexing, loaders.indexed)
