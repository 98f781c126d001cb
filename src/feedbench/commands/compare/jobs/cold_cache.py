"""Keeps a timed job cold, as data that is far larger than memory would be in every epoch."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from feedbench.cache.isolation import Isolation
from feedbench.data.source import Source
from feedbench.data.stored import StoredRows
from feedbench.devices.batches import to_array
from feedbench.machine.disk import evict


class Evictor:
    """It works in a thread of its own, so the loop does not wait for it."""

    def __init__(self, source: Source, caches: Isolation) -> None:
        self._source, self._caches = source, caches
        files = list(dict.fromkeys(source.files()))
        self._are_apart = source.span_of(0) is not None
        self._shared = [] if self._are_apart else files
        self._thread = ThreadPoolExecutor(1, "feedbench-evictor")
        if isinstance(array := getattr(source, "array", None), StoredRows):
            array.stay_unmapped()
        for file in files:
            evict(file, flush=True)

    def after_step(self, ids: Iterable[Any]) -> None:
        if self._are_apart:
            self._thread.submit(self._evict_samples, ids)

    def after_epoch(self) -> None:
        self._thread.submit(self._evict_what_samples_share)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _evict_samples(self, ids: Iterable[Any]) -> None:
        """At once, so that how far a pipeline reads ahead does not decide what it finds cached."""
        for row in (n for each in ids for n in to_array(each).tolist()):
            if span := self._source.span_of(row):
                evict(span.path, span.offset, span.size)

    def _evict_what_samples_share(self) -> None:
        for file in (*self._shared, *map(str, self._caches.files())):
            evict(file, flush=True)
