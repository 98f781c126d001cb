"""Keeps a timed job cold, as data that is far larger than memory would be in every epoch."""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from feedbench.cache.isolation import Isolation
from feedbench.data.source import FileSource, Source
from feedbench.data.stored import StoredRows
from feedbench.machine.page_cache import evict
from feedbench.runner.batches import to_array


class Evictor:
    """It works in a thread of its own, so the loop does not wait for it."""

    def __init__(self, source: Source, caches: Isolation) -> None:
        self._source, self._caches = source, caches
        self._files = list(dict.fromkeys(source.files()))
        self._thread = ThreadPoolExecutor(1, "feedbench-evictor")
        evict(self._files, flush=True)

    def after_step(self, ids: Iterable[Any]) -> None:
        """A sample's own file goes at once, since a tiled source reads it again this epoch."""
        if isinstance(source := self._source, FileSource):
            rows = (row for each in ids for row in to_array(each).tolist())
            self._thread.submit(evict, (source.paths[row] for row in rows))

    def after_epoch(self) -> None:
        self._thread.submit(self._evict_what_samples_share)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _evict_what_samples_share(self) -> None:
        if isinstance(array := getattr(self._source, "array", None), StoredRows):
            array.release()
        shared: list[str | Path] = [] if isinstance(self._source, FileSource) else [*self._files]
        evict([*shared, *self._caches.files()], flush=True)
