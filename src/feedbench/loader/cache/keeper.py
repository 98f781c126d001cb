"""Opens a loader's cache in the script's process, and tells its fetchers how to use it."""

import pickle
import warnings
import weakref
from typing import Any

import numpy as np
import torch

from feedbench.cache.keyed import KeyedCache
from feedbench.errors import FeedbenchError
from feedbench.loader import subsets
from feedbench.loader.cache.hold import Hold
from feedbench.loader.cache.images import KeptImages
from feedbench.loader.cache.samples import KeptSamples
from feedbench.loader.cache.survey import NothingToKeep, Survey
from feedbench.loader.cache.surveyor import Surveyor
from feedbench.loader.cache.terms import OUTDATED, Terms
from feedbench.loader.gather import Gather
from feedbench.loader.verdicts import CACHE, GATHER, IMAGES, Verdict, Verdicts, is_refused
from feedbench.units import plural, sentence, size_text

_TERMS_BYTES = 1 << 16
_by_dataset: dict[int, Hold] = {}  # so that a new loader for each epoch finds the last one's cache


class Keeper:
    """Keeps the cache of one loader. A worker has a copy, in which only the terms count."""

    _survey: Survey | None = None
    _hold: Hold | None = None
    _terms: Terms | None = None
    _records: KeyedCache | None = None
    _opened_by: Terms | None = None
    _shared: Any = None  # the terms again, where workers that are already running can read them
    _surveyor: Surveyor | None = None
    _restarts, _has_given_up = 0, False

    def __getstate__(self) -> dict[str, Any]:
        return {"_terms": self._terms, "_shared": self._shared}

    def begin_pass(self, loader: Any, obstacle: str | None, verdicts: Verdicts) -> None:
        """Makes the cache ready. If nothing can be kept it warns, once, and the loader goes on."""
        is_resumed = loader._iterator is not None
        if not self._has_given_up:
            try:
                if obstacle:
                    raise NothingToKeep(sentence(obstacle))
                self._terms = self._next_terms(loader, verdicts, is_resumed)
                verdicts[CACHE] = self._terms.verdict
            except NothingToKeep as reason:
                self._let_go(loader)
                self._terms, self._surveyor, self._has_given_up = None, None, True
                verdicts[CACHE] = Verdict(False, str(reason))
                name = type(subsets.inner(loader.dataset)).__name__
                text = f"cache=True keeps nothing of {name}. {reason}"
                warnings.warn(text, RuntimeWarning, stacklevel=1)
        if loader.persistent_workers and not is_resumed:
            self._shared = torch.from_numpy(np.zeros(_TERMS_BYTES, np.uint8)).share_memory_()
        if self._shared is not None:
            terms = pickle.dumps(self._terms)
            self._shared.numpy().data[: len(terms)] = terms

    def opened(self, dataset: Any, verdicts: Verdicts) -> tuple[Any, KeptSamples | None]:
        """Returns what keeps a fetcher's images for one pass, and what keeps its whole samples."""
        terms = self._terms if self._shared is None else pickle.loads(self._shared.numpy().data)
        if not terms:
            return None, None
        records = self._records  # which remembers what it has checked
        if not (records and records.is_usable and self._opened_by == terms):
            try:
                records = self._records = KeyedCache(terms.entry, terms.expected)
            except OSError:  # it was removed, and the next pass begins another
                return None, None
            self._opened_by = terms
        verdicts[CACHE] = terms.verdict
        if terms.random_steps is None:
            return None, KeptSamples(dataset, terms, records, verdicts)
        return KeptImages(terms, records, verdicts), None

    def _next_terms(self, loader: Any, verdicts: Verdicts, is_resumed: bool) -> Terms:
        last, terms = self._survey, self._terms
        if last and terms:
            for way in (CACHE,) if last.random_steps is None else (CACHE, IMAGES):
                if is_refused(verdicts, way):
                    raise NothingToKeep(verdicts[way].text)
            is_current = verdicts.get(CACHE) != OUTDATED and terms.entry.places.exists()
            if last.random_steps is not None and is_current:
                return terms
        found = self._surveyed(loader, is_resumed)
        is_same = last and terms and found.key == last.key and terms.entry.places.exists()
        if terms and is_same and found.random_steps is None:
            return terms
        self._restarts += bool(last and not is_same)
        self._let_go(loader)
        dataset = subsets.inner(loader.dataset)
        needed = found.bytes_each * found.records * min(1, len(loader.dataset) / len(dataset))
        try:
            hold = self._hold = Hold(found, type(dataset).__name__, needed)
        except FeedbenchError as error:
            if last:  # training has begun, and must not end for this
                raise NothingToKeep(str(error)) from None
            raise
        self._survey = found
        if not found.files and hasattr(type(dataset), "__weakref__"):
            weakref.finalize(dataset, _by_dataset.pop, id(dataset), None)
            _by_dataset[id(dataset)] = hold
        inherited = hold.entry.samples.stat().st_size
        if terms and terms.entry == hold.entry:
            inherited = terms.inherited_bytes
        verdict = Verdict(True, self._described(found, hold, needed))
        how = found.random_steps, bool(found.files), inherited, found.changing
        return Terms(hold.entry, found.records, *how, verdict)

    def _surveyed(self, loader: Any, is_resumed: bool) -> Survey:
        Gather(loader.dataset, loader.collate_fn, verdicts := Verdicts())
        if verdicts[GATHER].is_used:
            raise NothingToKeep("Its arrays are gathered, which is quicker than a cache.")
        if not hasattr(loader.dataset, "__len__") or not len(loader.dataset):
            raise NothingToKeep("It has no length, so the size of a cache cannot be known.")
        # Persistent workers keep the dataset as it was, and so must whatever takes its key.
        earlier, self._surveyor = self._surveyor if is_resumed else None, None
        found = (surveyor := earlier or Surveyor(loader)).survey(self._survey)
        if found.random_steps is None and loader.persistent_workers:
            if is_resumed and not earlier:
                raise NothingToKeep("The dataset is no longer the one that its workers have.")
            self._surveyor = surveyor
        return found

    def _let_go(self, loader: Any) -> None:
        if self._hold is _by_dataset.get(key := id(subsets.inner(loader.dataset))):
            _by_dataset.pop(key, None)
        self._hold = self._records = None

    def _described(self, found: Survey, hold: Hold, needed: float) -> str:
        text = f"It keeps {found.what}, about {size_text(needed)} in {hold.entry.folder}, "
        if found.files:
            text += "until their files change or `feedbench cache clear` is run."
        else:
            text += "for as long as this run has the dataset."
        if found.unseen:
            text += f" A change to a part of the dataset could go unseen: {found.unseen}."
        if self._restarts:
            text += f" It has started afresh {plural(self._restarts, 'time')}, after a change."
        return text
