"""Finds whether `feedbench.DataLoader` or its cache does anything for a user's dataset."""

from dataclasses import dataclass
from pathlib import Path

from feedbench.cache.entry import MappedEntry
from feedbench.cache.store import Store
from feedbench.commands.tune.jobs import users_loader
from feedbench.devices.batches import sample_count
from feedbench.jobs import job

_BATCHES = 3


@dataclass(frozen=True)
class Ways:
    used: tuple[str, ...]
    cached_bytes_each: float  # for a sample


@dataclass(frozen=True)
class WaysJob:
    """Reads a few batches. It must be the first job to cache, since it measures the cache."""

    loader: Path
    workers: int
    cache: bool

    def run(self, context: job.Context) -> Ways:
        keywords = {"num_workers": self.workers, "cache": self.cache}
        loader, samples = users_loader.rebuilt(self.loader, users_loader.FAST, keywords), 0
        users_loader.cut_short(loader, _BATCHES)
        for batch in loader:
            context.heartbeat.beat()
            samples += sample_count(batch)
        entries = Store.at(None).entries() if self.cache else ()
        stored = sum(x.samples.stat().st_size for x in entries if isinstance(x, MappedEntry))
        return Ways(loader.ways, stored / samples)
