"""Measures what a DataLoader's fetches spend their time on, in the process that makes them."""

from __future__ import annotations

import math
import operator
import sys
import threading
import time
from typing import Any, Iterator

from .. import collector, scheduler
from ..facts import PassTag
from ..facts.costs import MeterFacts, SlowFetch
from ..stages import StageTally
from . import ways

STAMPED = "feedbench_stamped"  # an attribute of a fetcher: the indices for its next fetch
_ALWAYS_MEASURED, _MEASURED_A_SECOND = 64, 200
_SLOWEST_KEPT, _INDICES_KEPT, _MOST_STAMPED = 16, 128, 1024
_SLOW_FROM_S, _SLOW_FROM_TIMES = 0.02, 3
_BUSY_THREAD = 0.15  # of the CPU time of the thread that fetches


class _Stamped(list):  # type: ignore[type-arg]
    """Indices that note the moment at which each is taken, without running any Python for it."""

    def __iter__(self) -> Iterator[Any]:
        self.moments: list[float] = []
        noting = map(self.moments.append, iter(time.monotonic, None))
        return map(operator.itemgetter(1), zip(noting, super().__iter__()))


class FetchMeter:
    """Weighs the wall time of fetches against their CPU time and their wait for a core."""

    def __init__(self, tag: PassTag, stages: StageTally) -> None:
        self.stages = stages
        self.has_news = False  # which a worker should save, as it may be killed at any time
        self._is_stream = tag["size"] is None
        self._made, self._busy_s = time.monotonic(), 0.0
        self._is_first, self._stamps, self._is_subset = True, False, False
        self._lengths: dict[int, tuple[int, float]] = {}  # by half-octave
        self._net_s, self._ticks = 0.0, scheduler.host_ticks()
        self._ticks_read_at = 0
        self.facts: MeterFacts = {
            "owner": tag["owner"],
            "loader": tag["loader"],
            "worker": tag["worker"],
            "delivered": 0,
            "ran_out": False,
            "measured": 0,
            "samples": 0,
            "wall_s": 0.0,
            "cpu_s": 0.0,
            "others_cpu_s": 0.0,
            "queued_s": 0.0,
            "stolen": 0.0,
            "collecting_s": 0.0,
            "lengths": [],
            "slowest": [],
            "cores": [],
            "pool_threads": 0,
            "pool_cores": 0.0,
            "sending_s": 0.0,
            "stages": {},
        }

    def opened(self, fetcher: Any) -> None:
        self._is_first = self._is_first or self._is_stream
        self._stamps = not self._is_stream and _is_indexed_singly(fetcher.dataset)
        self._is_subset = type(fetcher.dataset) is sys.modules["torch.utils.data"].Subset

    def is_busy(self, share: float) -> bool:
        return self._busy_s > share * (time.monotonic() - self._made)

    def begin(self, fetcher: Any, indices: Any, *, closely: bool) -> Any:
        """Returns what `end` needs. A first fetch is only timed, since it also sets things up."""
        now = time.monotonic()
        allowed = _ALWAYS_MEASURED + _MEASURED_A_SECOND * (now - self._made)
        if self._is_first or not closely or self.facts["measured"] >= allowed:
            return now, None, None
        indices = indices if fetcher.auto_collation else (indices,)
        # `feedbench.DataLoader` looks up all of a Subset's indices before it fetches any sample.
        stamps = self._stamps and not (self._is_subset and ways.is_ours(fetcher.dataset))
        if stamps and type(indices) is list and len(indices) <= _MOST_STAMPED:
            indices = vars(fetcher)[STAMPED] = _Stamped(indices)
        return now, indices, self._clocks()

    def end(self, state: Any, error: BaseException | None, own_s: float) -> None:
        """Ends that fetch, of which the probe's other checks took `own_s`."""
        began, indices, before = state
        facts, self._is_first, self.has_news = self.facts, False, error is not None
        if before and not error:
            self._add(indices, own_s, *map(operator.sub, self._clocks(), before))
        self._busy_s += time.monotonic() - began
        if facts["worker"] is None:
            return
        facts["ran_out"] = facts["ran_out"] or isinstance(error, StopIteration)
        facts["delivered"] += not error
        count = facts["delivered"]
        if not error and count > 1 and not count & (count - 1):
            self._look_at_threads()
            self.has_news = True

    def _clocks(self) -> tuple[float, ...]:
        queued_s, process_s = scheduler.times()[1], time.process_time() - self.stages.sampler[1]
        return queued_s, time.monotonic(), time.thread_time(), process_s, collector.seconds[0]

    def _add(self, indices: Any, own_s: float, *spent: float) -> None:
        facts, (queued_s, wall_s, cpu_s, process_s, collecting_s) = self.facts, spent
        others_s = max(0, process_s - cpu_s)
        # The probe's own work only computes, so it had its part of the wait for a core.
        kept = max(0, 1 - own_s / (cpu_s + queued_s or 1))
        wall_s, cpu_s, queued_s = max(0, wall_s - own_s), cpu_s * kept, queued_s * kept
        facts["measured"] += 1
        facts["samples"] += len(indices) if isinstance(indices, list) else 1
        facts["wall_s"] += wall_s
        facts["cpu_s"] += cpu_s
        facts["others_cpu_s"] += others_s
        facts["queued_s"] += queued_s
        facts["collecting_s"] += collecting_s
        net_s = max(1e-6, wall_s - queued_s - collecting_s)
        length = round(2 * math.log2(net_s))
        count, total_s = self._lengths.get(length, (0, 0.0))
        self._lengths[length] = count + 1, total_s + wall_s
        slowest = facts["slowest"]
        if net_s > (slowest[-1]["seconds"] if len(slowest) == _SLOWEST_KEPT else _SLOW_FROM_S):
            slowest = [*slowest, self._slow(indices, net_s)]
            facts["slowest"] = sorted(slowest, key=lambda each: -each["seconds"])[:_SLOWEST_KEPT]
            self.has_news = net_s > _SLOW_FROM_TIMES * self._net_s / facts["measured"]
        self._net_s += net_s

    def _slow(self, indices: Any, seconds: float) -> SlowFetch:
        if self._is_stream or not isinstance(indices, (list, tuple)):
            return {"seconds": seconds, "indices": [], "is_exact": False}
        moments, indices = getattr(indices, "moments", ()), indices[:]
        if is_timed := len(moments) == len(indices) + 1:
            each = list(map(operator.sub, moments[1:], moments))
            least_s = max(seconds / 4, max(each, default=0) / 3)
            indices = [index for index, took_s in zip(indices, each) if took_s >= least_s]
        # Another kind of key may be a sample's content.
        numbers = [int(at) for at in indices[:_INDICES_KEPT] if _is_integer(at)]
        return {"seconds": seconds, "indices": numbers, "is_exact": is_timed or len(indices) == 1}

    def _look_at_threads(self) -> None:
        facts, cpu = self.facts, scheduler.cpu_by_thread()
        listed = {getattr(each, "native_id", None): each.name for each in threading.enumerate()}
        least_s = _BUSY_THREAD * time.thread_time()
        facts["cores"] = scheduler.allowed_cores()
        known = {*listed, threading.get_native_id(), self.stages.sampler[0]}
        pool = [cpu[each] for each in cpu.keys() - known if cpu[each] > least_s]
        facts["pool_threads"] = len(pool)
        facts["pool_cores"] = sum(pool) / (time.monotonic() - self._made)
        sending_s = sum(cpu[each] for each in cpu if listed.get(each) == "QueueFeederThread")
        facts["sending_s"] = sending_s / (facts["delivered"] - 1)

    def record(self) -> MeterFacts:
        lengths = [(2 ** (at / 2), *each) for at, each in self._lengths.copy().items()]
        stages = {} if self.facts["worker"] is None else self.stages.by_stage.copy()
        if self.facts["measured"] > self._ticks_read_at:  # so that an idle meter costs nothing
            worked, stolen = map(operator.sub, scheduler.host_ticks(), self._ticks)
            self.facts["stolen"] = stolen / max(1, worked)
            self._ticks_read_at = self.facts["measured"]
        return {**self.facts, "lengths": lengths, "stages": stages}


def _is_integer(index: Any) -> bool:
    return type(index) is int or isinstance(index, getattr(sys.modules.get("numpy"), "integer", ()))


def _is_indexed_singly(dataset: Any) -> bool:
    """Tells whether only PyTorch's own code will see a batch's list of indices."""
    if type(dataset) is sys.modules["torch.utils.data"].Subset:
        dataset = dataset.dataset
    kind = type(dataset)
    may_take_lists = hasattr(kind, "__getitems__") or hasattr(kind, "__getattr__")
    return not may_take_lists and "__getitems__" not in getattr(dataset, "__dict__", ())
