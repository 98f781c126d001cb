"""After each timed step, keeps its ids and evicts what a cold run has read."""

import os
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import monotonic, process_time
from typing import Any

import psutil

from feedbench.cache.isolation import Isolation
from feedbench.cache.meter import Meter
from feedbench.commands.compare.jobs.cache_sampler import CacheSampler
from feedbench.data.source import Array, Source
from feedbench.data.stored import StoredRows
from feedbench.devices.batches import to_array
from feedbench.jobs import job
from feedbench.machine.disk import DiskReads, evict

_FILL_POLL_S = 0.5


class Evictor:
    """Keeps a job cold, as data that is far larger than memory would be in every epoch.

    It works in a thread of its own, so the loop does not wait for it.
    """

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

    def after_step(self, ids: Iterable[Any], *, ends_epoch: bool) -> None:
        if self._are_apart:
            self._thread.submit(self._evict_samples, ids)
        if ends_epoch:
            self._thread.submit(self._evict_what_samples_share)

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _evict_samples(self, ids: Iterable[Any]) -> None:
        # At once, so that how far a pipeline reads ahead does not decide what it finds cached.
        for row in (n for each in ids for n in to_array(each).tolist()):
            if span := self._source.span_of(row):
                evict(span.path, span.offset, span.size)

    def _evict_what_samples_share(self) -> None:
        for file in (*self._shared, *map(str, self._caches.files())):
            evict(file, flush=True)


class Observer:
    """Keeps each step's ids and each epoch's cache size, and tells the parent that all is well."""

    def __init__(
        self,
        meters: list[Meter],
        steps_per_epoch: int,
        heartbeat: job.Heartbeat,
        sampler: CacheSampler | None = None,
        evictor: Evictor | None = None,
    ) -> None:
        self._ids: list[list[Any]] = []
        self.cache_bytes: list[int] = []
        self.first_batch: dict[str, Array] = {}
        self._meters, self._sampler, self._evictor = meters, sampler, evictor
        self._reads: DiskReads | None = None
        self._read_in_warm_up: int | None = None
        self._since = process_time(), monotonic()
        self._steps_per_epoch, self._heartbeat = steps_per_epoch, heartbeat
        self._has_stepped = threading.Event()
        if meters:
            threading.Thread(target=self._beat_while_filling, daemon=True).start()

    def __call__(self, batches: list[Any]) -> int:
        self._heartbeat.beat()
        self._ids.append([_kept(batch["id"]) for batch in batches])
        if len(self._ids) == 1:
            self._after_first_step(batches[0])
        # Early, so that a reading of memory that has just begun is over before timing starts.
        if len(self._ids) == (self._steps_per_epoch + 1) // 2:
            self._heartbeat.timing, self._reads = True, DiskReads()
            self._since = cpu_s(), monotonic()
        if len(self._ids) == self._steps_per_epoch and self._reads:
            self._read_in_warm_up = self._reads.total()
        ends_epoch = len(self._ids) % self._steps_per_epoch == 0
        if self._evictor:
            self._evictor.after_step(self._ids[-1], ends_epoch=ends_epoch)
        if ends_epoch:
            held = self._sampler.end_epoch().cache_bytes if self._sampler else self._cache_bytes()
            self.cache_bytes.append(int(held))
        return len(self._ids[-1][0])

    def finish(self) -> int | None:
        """Stops evicting, and returns the bytes that were read from disk since the warm-up."""
        total = self._reads.total() if self._reads else None
        if self._evictor:
            self._evictor.close()
        if total is None or self._read_in_warm_up is None:
            return None
        return max(0, total - self._read_in_warm_up)

    def cores_busy(self) -> float:
        """Returns the cores that this process and its workers have used since mid warm-up."""
        return max(0.0, cpu_s() - self._since[0]) / (monotonic() - self._since[1])

    @property
    def is_warm(self) -> bool:
        return len(self._ids) > self._steps_per_epoch

    @property
    def ids(self) -> list[list[Array]]:
        return [[to_array(each) for each in step] for step in self._ids]

    def _after_first_step(self, batch: Mapping[str, Any]) -> None:
        self._has_stepped.set()
        if self._sampler:
            self._sampler.find_workers()
            self.first_batch = {key: to_array(batch[key]) for key in batch}

    def _beat_while_filling(self) -> None:
        # A shuffle buffer may take in the whole cache before it gives a batch. That is no hang.
        seen = 0
        while not self._has_stepped.wait(_FILL_POLL_S):
            if (held := self._cache_bytes()) > seen:
                self._heartbeat.beat()
                seen = held

    def _cache_bytes(self) -> int:
        return sum(meter.bytes for meter in self._meters)


def cpu_s() -> float:
    """Returns the CPU time so far of this process and its workers."""
    ended = os.times()
    total = process_time() + ended.children_user + ended.children_system
    for worker in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(worker.cpu_times()[:4])
    return total


def _kept(ids: Any) -> Any:
    # TensorFlow's tensors never change, so they can be copied once the timing is over.
    return ids if type(ids).__name__ == "EagerTensor" else to_array(ids)
