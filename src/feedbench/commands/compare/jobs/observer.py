"""What a timed job keeps of each step, beside its stamps."""

import threading
from collections.abc import Mapping
from typing import Any

from feedbench.cache.meter import Meter
from feedbench.commands.compare.jobs.cache_sampler import Probe
from feedbench.commands.compare.jobs.cold_cache import Evictor
from feedbench.data.source import Array
from feedbench.devices.batches import to_array
from feedbench.jobs import job
from feedbench.machine.disk import DiskReads

_FILL_POLL_S = 0.5


class Observer:
    """Keeps each step's ids and each epoch's cache size, and tells the parent that all is well."""

    def __init__(
        self,
        meters: list[Meter],
        steps_per_epoch: int,
        heartbeat: job.Heartbeat,
        probe: Probe | None = None,
        evictor: Evictor | None = None,
    ) -> None:
        self._ids: list[list[Any]] = []
        self.cache_bytes: list[int] = []
        self.first_batch: dict[str, Array] = {}
        self._meters, self._probe, self._evictor = meters, probe, evictor
        self._reads: DiskReads | None = None
        self._read_in_warm_up: int | None = None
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
        if len(self._ids) == self._steps_per_epoch and self._reads:
            self._read_in_warm_up = self._reads.total()
        if self._evictor:
            self._evictor.after_step(self._ids[-1])
        if len(self._ids) % self._steps_per_epoch == 0:
            if self._evictor:
                self._evictor.after_epoch()
            if self._probe:
                self.cache_bytes.append(int(self._probe.end_epoch().cache_bytes))
            else:
                self.cache_bytes.append(self._cache_bytes())
        return len(self._ids[-1][0])

    def finish(self) -> int | None:
        """Gives the bytes that were read from disk since the warm-up."""
        total = self._reads.total() if self._reads else None
        if self._evictor:
            self._evictor.close()
        if total is None or self._read_in_warm_up is None:
            return None
        return max(0, total - self._read_in_warm_up)

    @property
    def is_warm(self) -> bool:
        return len(self._ids) > self._steps_per_epoch

    @property
    def ids(self) -> list[list[Array]]:
        return [[to_array(each) for each in step] for step in self._ids]

    def _after_first_step(self, batch: Mapping[str, Any]) -> None:
        self._has_stepped.set()
        if self._probe:
            self._probe.find_workers()
            self.first_batch = {key: to_array(batch[key]) for key in batch}

    def _beat_while_filling(self) -> None:
        """A shuffle buffer may take in the whole cache before it gives a batch. That is no hang."""
        seen = 0
        while not self._has_stepped.wait(_FILL_POLL_S):
            if (held := self._cache_bytes()) > seen:
                self._heartbeat.beat()
                seen = held

    def _cache_bytes(self) -> int:
        return sum(meter.bytes for meter in self._meters)


def _kept(ids: Any) -> Any:
    """TensorFlow's tensors never change, so they can be copied once the timing is over."""
    return ids if type(ids).__name__ == "EagerTensor" else to_array(ids)
