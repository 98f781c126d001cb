"""Looks at what a DataLoader's dataset gives, where it runs: in the script or in a worker."""

from __future__ import annotations

import operator
import os
import sys
import threading
import time
import zlib
from typing import Any

from .. import handlers
from ..data import generators, samples, snapshots, stores
from ..facts import AMPLIFIED_FROM, Checksums, PassFacts, PassTag
from ..hook import Hook

_FETCHES_WITH_STATES, _FETCHES_WITH_READS = 4, 64
_SLOW_FETCH_S = 0.0005
_FIRST_SAMPLES, _SPREAD_SAMPLES, _MOST_SAMPLES = 32, 64, 1024
_FILES_KEPT = 4096
# The first passes over a dataset with indices spend this much of a stream's time on more checksums.
_PASSES_WITH_MORE, _BUDGET_SHARE = 2, 0.25
_PASSES_WITH_STORES = 3

_listening: dict[int, _FileReads] = {}
_audited: list[bool] = []


def index_number(index: Any) -> int:
    try:
        return operator.index(index)
    except TypeError:
        return zlib.crc32(repr(index).encode(errors="replace"))


class FetchCheck:
    """Checks the fetches of one pass in one process. All that it keeps is bounded."""

    def __init__(self, fetcher: Any, tag: PassTag, budget_s: float, hook: Hook) -> None:
        self._tag, self._hook, size = tag, hook, tag["size"]
        self._is_stream = size is None
        # The same indices are chosen in every pass and rank, however they are shuffled.
        self._stride = max(1, (size or 0) // _SPREAD_SAMPLES)
        self._chosen = frozenset(range(0, size or 0, self._stride))
        self._looking = True  # at the present fetch
        share = 1 if self._is_stream else _BUDGET_SHARE * (tag["opening"] < _PASSES_WITH_MORE)
        self._budget_s = share * budget_s
        self._stores = stores.StoreWatch(size or 0, range(0, size or 0, 2 * self._stride))
        self._stores.is_on = bool(size) and tag["opening"] < _PASSES_WITH_STORES
        self.fetches, self._fetch_s, self._first_fetch_s = 0, 0.0, 0.0  # of those looked at
        self.own_s = 0.0  # that the check itself took in the latest fetch
        self._indices: Any = None
        self._sums: list[tuple[int | None, Checksums]] = []
        self._generators: dict[str, Any] = {}
        self._states: dict[str, int] = {}
        self._draws: dict[str, list[int]] = {}  # the states from which each generator drew
        self._datasets_own: set[str] = set()  # the generators that it drew from, before collation
        self._may_seed = False
        self._torch_seed: int | None = None
        self._sample_bytes: int | None = None
        self._reads = _FileReads()
        self._reading = False
        self._batched = fetcher.auto_collation
        collate = fetcher.collate_fn

        def sum_then_collate(data: Any) -> Any:
            self.see(data)
            return collate(data)

        # Only the fetcher holds it, since a bound method would keep its dataset alive.
        fetcher.collate_fn, fetcher.feedbench_collate = sum_then_collate, collate
        fetcher.feedbench_dataset = fetcher.dataset  # `feedbench.DataLoader` puts another there

    def see(self, data: Any, indexed: Any = None) -> None:
        """Takes a fetch's samples before they are collated, or a dataset to index for them."""
        if self._looking:
            began = time.monotonic()
            self._hook.call(self._sum, data, indexed)
            self.own_s += time.monotonic() - began

    def wants(self, indices: Any) -> bool:
        """Tells whether to look at a fetch. After the early ones, it must have a sample to sum."""
        if self.fetches <= _FETCHES_WITH_READS:
            self._looking = True
        elif self._is_stream:
            has_time = self._budget_s > 0 or len(self._sums) < _FIRST_SAMPLES
            self._looking = has_time and len(self._sums) < _MOST_SAMPLES
        elif type(indices) is list and indices and type(indices[0]) is type(indices[-1]) is int:
            self._looking = not self._chosen.isdisjoint(indices)
        else:
            self._looking = type(indices) is not int or indices in self._chosen
        return self._looking

    def before(self, fetcher: Any, indices: Any) -> float:
        self._indices, dataset, entered = indices, fetcher.feedbench_dataset, time.monotonic()
        if self.fetches < 2:  # some generators are made during the first fetch
            stream = getattr(fetcher, "dataset_iter", None)
            roots = {"dataset": dataset, "collate_fn": fetcher.feedbench_collate}
            self._generators = generators.find({**roots, "stream": stream})
        if self.fetches < _FETCHES_WITH_STATES:
            self._states = generators.states(self._generators)
        if self.fetches == self._tag["opening"] == 1 and self._datasets_own:
            self._may_seed = snapshots.mentions(snapshots.take({"": dataset}), "seed")
        if self._stores.is_on:
            some = indices if self._batched and type(indices) is list else [indices]
            self._stores.before(dataset, [each for each in some if type(each) is int])
        is_slow = self._fetch_s >= _SLOW_FETCH_S * (self.fetches - 1)
        self._reading = 0 < self.fetches <= _FETCHES_WITH_READS and is_slow
        if self._reading:
            self._reads.begin()
        self.own_s = time.monotonic() - entered
        return entered

    def after(self, began: float, batch: Any) -> None:
        seconds = time.monotonic() - began - self.own_s
        if self._reading:
            self._reads.end(samples.size_of(batch), seconds)
        if self._stores.is_on:
            self._stores.after()
        if batch is not None:
            self._count(seconds)
        self.own_s = time.monotonic() - began - seconds

    def _count(self, seconds: float) -> None:
        if self.fetches < _FETCHES_WITH_STATES:
            for name, state in generators.states(self._generators).items():
                drawn = self._draws.setdefault(name, [])
                if state != self._states.get(name, state):
                    drawn.append(self._states[name])
            self._torch_seed = sys.modules["torch"].initial_seed()
        if self.fetches:
            self._fetch_s += seconds
        else:
            self._first_fetch_s = seconds
        self.fetches += 1

    def _sum(self, data: Any, indexed: Any) -> None:
        if self.fetches < _FETCHES_WITH_STATES:
            self._note_datasets_draws()
        if len(self._sums) >= _MOST_SAMPLES:
            return
        if indexed is not None:
            data = list(self._indices)
        elif not self._batched:
            data, self._indices = [data], [self._indices]
        elif not isinstance(data, list):  # a dataset that makes whole batches
            return
        if data and not self._sums:
            self._sample_bytes = samples.size_of(data[0] if indexed is None else indexed[data[0]])
        if self._is_stream:
            self._sum_stream(data)
            return
        sums, stride = self._sums, self._stride
        began = time.monotonic()
        until = began + self._budget_s if self._budget_s > 0 else 0
        room = _MOST_SAMPLES - len(self._chosen)
        for index, sample in zip(self._indices, data):
            number = index if type(index) is int else index_number(index)
            is_due = not number % stride or len(sums) < _FIRST_SAMPLES
            if is_due or (until and len(sums) < room and time.monotonic() < until):
                sample = sample if indexed is None else indexed[index]
                sums.append((number, samples.checksums(sample)))
        self._budget_s -= time.monotonic() - began

    def _note_datasets_draws(self) -> None:
        # A state takes time to read, so after the first fetch only those in doubt are.
        doubtful = {
            name: generator
            for name, generator in self._generators.items()
            if not self.fetches or (self._draws.get(name) and name not in self._datasets_own)
        }
        for name, state in generators.states(doubtful).items():
            if state != self._states.get(name, state):
                self._datasets_own.add(name)

    def _sum_stream(self, data: list[Any]) -> None:
        began = time.monotonic()
        for sample in data:
            if len(self._sums) >= _FIRST_SAMPLES and time.monotonic() - began >= self._budget_s:
                break
            self._sums.append((None, samples.checksums(sample)))
        self._budget_s -= time.monotonic() - began

    def record(self) -> PassFacts:
        draws = self._draws.copy()
        return {
            **self._tag,
            "fetches": self.fetches,
            "first_fetch_s": self._first_fetch_s,
            "fetch_s": self._fetch_s,
            "sums": self._sums[:_MOST_SAMPLES],
            "draws": draws,
            "collate_draws": [
                name for name, drawn in draws.items() if drawn and name not in self._datasets_own
            ],
            "may_seed": self._may_seed,
            "torch_seed": self._torch_seed,
            "sample_bytes": self._sample_bytes,
            "visits": self._stores.visits.copy(),
            "reads": self._reads.record(),
        }


def _bytes_read() -> int | None:
    """Returns the bytes that this thread has read, from the page cache too. Only Linux tells."""
    try:
        counters = os.open("/proc/thread-self/io", os.O_RDONLY)
        try:
            return int(os.read(counters, 64).split()[1])
        finally:
            os.close(counters)
    except (OSError, ValueError, IndexError) as error:
        if handlers.raised(error):
            raise
        return None


def _audit(event: str, args: Any) -> None:
    if _listening and event == "open":
        with handlers.suppress(Exception):  # an exception here would stop the script's open
            _listening[threading.get_ident()].opened(args[0])


class _FileReads:
    """Counts the bytes that a thread reads from files, against those that it delivers."""

    def __init__(self) -> None:
        self._totals = dict.fromkeys(("read_bytes", "delivered_bytes", "seconds", "opens"), 0.0)
        self._files: dict[str, int] = {}
        self._before: int | None = None

    def begin(self) -> None:
        self._before = _bytes_read()
        if _audited:
            _listening[threading.get_ident()] = self

    def opened(self, path: Any) -> None:
        if not isinstance(path, int) and len(self._files) < _FILES_KEPT:
            self._files[os.fsdecode(path)] = os.stat(path).st_size
            self._totals["opens"] += 1

    def end(self, delivered: int | None, seconds: float) -> None:
        _listening.pop(threading.get_ident(), None)
        after = _bytes_read()
        if after is None or self._before is None or not delivered:
            return
        if not _audited and after - self._before > AMPLIFIED_FROM * delivered + 65536:
            # An audit hook cannot be removed, so only a suspect process gets one.
            _audited.append(True)
            sys.addaudithook(_audit)
            return
        self._totals["read_bytes"] += after - self._before
        self._totals["delivered_bytes"] += delivered
        self._totals["seconds"] += seconds

    def record(self) -> dict[str, float]:
        sizes = list(self._files.values())
        return {**self._totals, "files": len(sizes), "file_bytes": sum(sizes)}
