"""Readings of a job's caches, memory and source, taken as it runs."""

import threading
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

import psutil

from feedbench.cache.growth import CacheReading
from feedbench.cache.meter import Meter
from feedbench.machine.disk import FileReads

_EVERY_S = 0.05
_MOST_KEPT = 2000


@dataclass(frozen=True)
class Probed:
    curve: list[CacheReading]
    epoch_ends: list[CacheReading]
    kinds: list[str]  # "disk", "memory", both or neither
    rise: tuple[float, float] | None  # see Meter.rise
    most_elements: int  # in any one cache


class Probe:
    """By the clock and not by the step, since a cache may fill before the first step."""

    def __init__(self, meters: list[Meter], source_paths: list[str]) -> None:
        self._meters, self._reads = meters, FileReads(source_paths)
        self._processes = [psutil.Process()]
        self._curve: list[CacheReading] = []
        self._epoch_ends: list[CacheReading] = []
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._sample, daemon=True)

    def start(self) -> None:
        self._curve.append(self._read())
        self._thread.start()

    def find_workers(self) -> None:
        self._processes = [self._processes[0], *self._processes[0].children(recursive=True)]

    def end_epoch(self) -> CacheReading:
        self._epoch_ends.append(self._read())
        return self._epoch_ends[-1]

    def stop(self) -> Probed:
        self._stopped.set()
        self._thread.join()
        used = [meter for meter in self._meters if meter.counts.fills or meter.bytes]
        kinds = {"disk" if meter.files else "memory" for meter in used}
        rises = [meter.rise() for meter in self._meters if not meter.files]
        curve = sorted(self._curve + self._epoch_ends)
        most = int(max((meter.counts.elements for meter in self._meters), default=0))
        return Probed(curve, self._epoch_ends, sorted(kinds), next(filter(None, rises), None), most)

    def _sample(self) -> None:
        taken, kept_every = 0, 1
        while not self._stopped.wait(_EVERY_S):
            reading, taken = self._read(), taken + 1
            if taken % kept_every == 0:
                self._curve.append(reading)
            if len(self._curve) > _MOST_KEPT:
                self._curve, kept_every = self._curve[::2], 2 * kept_every

    def _read(self) -> CacheReading:
        with self._lock:
            meters = list(self._meters)
            counts = [meter.counts for meter in meters]
            states = [
                meter.files() if meter.files else (count.bytes, True)
                for meter, count in zip(meters, counts, strict=True)
            ]
            return CacheReading(
                monotonic(),
                cache_bytes=sum(size for size, _ in states),
                held_bytes=sum(count.bytes for count in counts),
                unfinished=sum(
                    bool(count.fills) and not complete
                    for count, (_, complete) in zip(counts, states, strict=True)
                ),
                memory_bytes=self._resident_bytes(),
                fills=sum(count.fills for count in counts),
                written_bytes=sum(count.written_bytes for count in counts),
                source_bytes_read=self._reads.total(),
            )

    def _resident_bytes(self) -> int:
        """Not PSS, which takes long enough to read that it would disturb the steps."""
        total = 0
        for process in self._processes:
            with suppress(psutil.Error):
                total += process.memory_info().rss
        return total
