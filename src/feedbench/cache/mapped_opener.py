"""Finds the mapped cache of a workload's samples, or begins one."""

import math
from functools import partial
from typing import Any

import numpy as np

from feedbench.cache import isolation, keys, size
from feedbench.cache.entry import MappedEntry
from feedbench.cache.mapped import MappedCache, most_mapped_bytes
from feedbench.cache.meter import Meter
from feedbench.cache.store import NO_FILES, Directory
from feedbench.data import states
from feedbench.units import plural
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload

_LAYOUT = "mapped 1"


class MappedCacheOpener:
    def __init__(self, work: Workload, directory: Directory, budget: float = math.inf) -> None:
        self._work, self._budget = work, budget
        # A clip may have changed since it was listed.
        listed = "" if work.lengths is None else states.digest([work.lengths.tobytes()])
        identity = keys.identity(work, np.arange(len(work)), _LAYOUT + listed, _LAYOUT)
        self._key, lineage, self._require_unchanged = identity
        self._store = isolation.store_at(directory, None if lineage else self._key, shared=True)
        self._lineage = lineage or NO_FILES
        self._store.remove_superseded(self._lineage, self._key)
        # Not by a method: that cycle would keep the cache in use after its loader is dropped.
        self._meter = Meter(None)
        self._meter.files = partial(_written, self._meter)
        self._most_mapped = most_mapped_bytes()
        if job := isolation.current:
            job.meters.append(self._meter)
            self._most_mapped *= not job.cold  # a mapped page cannot leave the page cache
        self._require_room()
        self._cache: MappedCache | None = self._opened()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": None}

    def cache(self) -> MappedCache:
        """Returns the cache for the next pass, opened again after a fork or a deletion."""
        if not (self._cache and self._cache.is_usable):
            self._cache = self._opened()
        if self._cache.wants_more:
            self._require_unchanged()
        return self._cache

    def _require_room(self) -> None:
        with self._store.locked():
            found = self._found()
        if not found:
            self._store.require_writable()
        if not found or (found.state != "complete" and not found.is_read_only):
            needed = min(size.predict(self._work).memory_bytes, self._budget)
            held = found.bytes if found else 0
            size.require_disk(needed - held, self._store.root, "`budget_mb` or `directory`")

    def _opened(self) -> MappedCache:
        work = self._work
        about = f"{work.name} on {work.source.origin}, {plural(len(work), 'sample')}, fast_cached"
        with self._store.locked():
            entry = self._found() or MappedEntry.create(self._store.root, self._key, about)
            form = len(work), *layout.cached_form(work)
            cache = MappedCache(entry, form, self._budget, self._most_mapped, self._meter)
        self._lineage.record_in(entry)
        return cache

    def _found(self) -> MappedEntry | None:
        """Returns the entry with this key. A damaged one is removed, or if in use mends itself."""
        for entry in self._store.entries():
            if isinstance(entry, MappedEntry) and entry.key == self._key:
                has_files = entry.places.exists() and entry.samples.exists()
                is_sound = has_files and entry.state != "damaged"
                if is_sound or (not self._store.discard(entry) and has_files):
                    return entry
        return None


def _written(meter: Meter) -> tuple[int, bool]:
    """Returns the bytes that this replica wrote, so that the sum over all is the shared cache's."""
    return int(meter.counts.bytes), True
