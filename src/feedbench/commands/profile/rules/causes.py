"""Decides why a DataLoader is slow, from what was measured where its batches are made.

Time spent waiting for a core never counts as latency, and other programs' threads are never counted
as the script's, so a busy host does not change the cause.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from feedbench.commands.profile.records import fetches, stages
from feedbench.commands.profile.records.processes import Loader, Place, Process, Run, share_of
from feedbench.machine import cores
from feedbench.probe.facts.costs import COLLATE, COLLECTING, COSTS, HAND_OVER, READ, SlowFetch
from feedbench.probe.facts.ways import WAYS

_SHORT_OF_CORES = 0.2  # of the time in which a fetch could run, spent waiting for a core
_SLOW_TIMES, _SLOW_FROM_S = 5, 0.03  # a slow fetch, against the usual one
_FEWEST_FETCHES = 8  # to know the usual one
_ROWS_FROM, _ROW_S, _LOOKED_UP_ROW_S = 32, 60e-6, 400e-6
_LOOKING_UP = (READ, COLLATE, COLLECTING, "tensor", "as_tensor", "from_numpy", "array", "asarray")
_SMALL_ROW_BYTES = 16_000
_ROWS_AS_GARBAGE_FROM = 256  # so many rows in a batch are themselves what sets off the collector
# A batch's bytes times those of one number, since a wide type is worth narrowing sooner.
_LARGE_FROM = 8e6
_READ_BY_POOLS = ("pyarrow.", "datasets.packaged_modules.")
_MUCH = 0.35  # of a batch's cost


@dataclass(frozen=True)
class Outliers:
    """The fetches that took far longer than the usual one."""

    count: int
    among: int
    usual_s: float
    excess_s: float  # for each of all the fetches
    slowest: list[SlowFetch]


class Loading:
    """A DataLoader at work on this host."""

    def __init__(self, run: Run, process: Process, loader: Loader) -> None:
        self.run, self.loader = run, loader
        self.cost = cost = stages.cost_of(run, process, loader)
        self.seen = fetches.of(run, process, loader)
        self.workers, self.wall_s = cost.workers, cost.of_a_fetch("wall_s")
        self.cpu_s, self.queued_s = cost.of_a_fetch("cpu_s"), cost.of_a_fetch("queued_s")
        self.shares = stages.shares(cost.by_stage)
        self.ranks = len({each.rank for each in run.ranks}) or 1
        self.host_cores = cores.usable_cores()
        self.cores = max(1, self.host_cores // self.ranks)  # of this rank
        ours = {each["loader"]: each for each in process.section(WAYS) or ()}.get(loader.number)
        self.ways = ours["used"] if ours else None  # None unless it is `feedbench.DataLoader`
        self.may_cache = bool(ours and ours["cache"])

    @cached_property
    def cause(self) -> str:
        return next((name for name, holds in _CAUSES if holds(self)), "unknown")

    @property
    def places(self) -> list[Place]:
        return self.seen.stages if self.workers else self.loader.stages

    @property
    def draws(self) -> bool:
        """Tells whether anything suggests that it draws random numbers."""
        has_drawn = any(any(each["draws"].values()) for each in self.seen.passes)
        called = [f"{each.call} {each.innermost}" for each in self.places]
        return has_drawn or any("rand" in name.lower() for name in (*self.shares, *called))

    @property
    def gathers(self) -> bool:
        return "gather" in (self.ways or ())

    @property
    def blocked_s(self) -> float:
        """Returns the time in which a fetch neither ran nor waited for a core."""
        stolen = max((each["stolen"] for each in self.cost.meters), default=0)
        return max(0, self.wall_s - self.cpu_s * (1 + stolen) - self.queued_s)

    @property
    def is_short_of_cores(self) -> bool:
        return self.queued_s > _SHORT_OF_CORES * (self.cpu_s + self.queued_s)

    @property
    def is_mostly_at_starts(self) -> bool:
        loader = self.loader
        return loader.edge_wait_s > 2 * loader.wait_s and loader.batches > 3 * loader.edges

    @cached_property
    def active_workers(self) -> int:
        """Returns the workers but those whose stream ended with little or nothing delivered."""
        delivered: Counter[int | None] = Counter()
        for each in self.cost.meters:
            delivered[each["worker"]] += each["delivered"]
        # The count of a worker that still runs may be out of date.
        ended = {each["worker"] for each in self.cost.meters if each["ran_out"]}
        most = max(delivered.values(), default=0)
        return self.workers - sum(delivered[each] < most / 4 for each in ended)

    @property
    def is_busy(self) -> bool:
        """Tells whether the fetches, and not what surrounds them, set the pace."""
        cost = self.cost
        if not self.workers:
            return self.wall_s >= cost.wait_s / 2
        return self.wall_s / self.active_workers >= (cost.wait_s + cost.step_s) / 2

    @property
    def keeps_order(self) -> bool:
        """Tells whether a slow batch holds up the rest. If not, it is only so much more work."""
        return self.workers < 2 or not self.cost.source or self.cost.source["in_order"]

    @property
    def pool_threads(self) -> int:
        return max((each["pool_threads"] for each in self.cost.meters), default=0)

    @property
    def pool_cores(self) -> float:
        return sum({each["worker"]: each["pool_cores"] for each in self.cost.meters}.values())

    @cached_property
    def allowed_cores(self) -> set[int]:
        """Returns the cores that any worker of any rank may run on."""
        sections = filter(None, (each.section(COSTS) for each in self.run.processes))
        meters = [x for each in sections for x in each["meters"]]
        return {core for x in meters if x["loader"] == self.loader.number for core in x["cores"]}

    @property
    def largest(self) -> tuple[str, int, int]:
        """Returns the type that takes most of a batch, its bytes there and those of one number."""
        dtypes = self.cost.source["dtypes"] if self.cost.source else {}
        each = ((name, size, width) for name, (size, width) in dtypes.items())
        return max(each, key=lambda one: one[1], default=("", 0, 0))

    @cached_property
    def outliers(self) -> Outliers | None:
        lengths = sorted(one for each in self.cost.meters for one in each["lengths"])
        among = sum(count for _, count, _ in lengths)
        if among < _FEWEST_FETCHES:
            return None
        below = 0
        usual_s = next(
            length for length, count, _ in lengths if (below := below + count) > among / 2
        )
        least_s = max(_SLOW_TIMES * usual_s, usual_s + _SLOW_FROM_S)
        slow = [(count, wall_s) for length, count, wall_s in lengths if length >= least_s]
        if not slow:
            return None
        count, slow_s = sum(each for each, _ in slow), sum(each for _, each in slow)
        others_s = (self.wall_s * among - slow_s) / (among - count)
        slowest = [
            x for each in self.cost.meters for x in each["slowest"] if x["seconds"] > least_s
        ]
        slowest.sort(key=lambda each: -each["seconds"])
        return Outliers(count, among, usual_s, (slow_s - count * others_s) / among, slowest)


def _is_slow_to_start(loading: Loading) -> bool:
    loader = loading.loader
    if loader.passes >= loader.batches > 2 and loading.workers:
        return True
    # However a pass starts, its first batch has to be made.
    lost_s = loader.edge_wait_s - loader.edges * loading.wall_s
    return lost_s > (loader.wait_s + loader.edge_wait_s) / 2


def has_slow_samples(loading: Loading) -> bool:
    if _pool_contends(loading):  # a thread then spins for another, whatever the sample
        return False
    excess_s = loading.outliers.excess_s if loading.outliers else 0
    return excess_s >= _MUCH * max(loading.wall_s, loading.cost.wait_s)


def _has_idle_workers(loading: Loading) -> bool:
    active = loading.active_workers
    could_gain = active * loading.ranks < loading.host_cores or _mostly_waits(loading)
    return 0 < active <= 0.75 * loading.workers and loading.is_busy and could_gain


def _is_pinned(loading: Loading) -> bool:
    wanted = min(loading.workers * loading.ranks, loading.host_cores)
    is_confined = 0 < 1.5 * len(loading.allowed_cores) <= wanted
    return is_confined and loading.is_short_of_cores and _computes(loading)


def _is_oversubscribed(loading: Loading) -> bool:
    threads = loading.active_workers * loading.ranks * (1 + loading.pool_threads)
    is_too_many = loading.pool_threads > 0 and threads > loading.host_cores
    # A pool spins between its tasks, and so also slows the hand-over and the script itself.
    fills_cores = loading.ranks * loading.pool_cores >= _MUCH * loading.host_cores
    is_felt = _pool_contends(loading) and _computes(loading)
    return is_too_many and (is_felt or (fills_cores and not _mostly_waits(loading)))


def _pool_contends(loading: Loading) -> bool:
    has_busy_pool = loading.cost.of_a_fetch("others_cpu_s") > _MUCH * loading.cpu_s
    return has_busy_pool and loading.is_short_of_cores and not _mostly_waits(loading)


def _collects(loading: Loading) -> bool:
    collecting_s = loading.cost.of_a_fetch("collecting_s")
    is_felt = loading.is_busy or collecting_s >= _MUCH * loading.cost.wait_s
    return collecting_s >= _MUCH * loading.wall_s and is_felt


def _goes_row_by_row(loading: Loading) -> bool:
    rows = 1 if loading.gathers else loading.cost.of_a_fetch("samples")
    if rows < _ROWS_FROM or loading.largest[1] > _SMALL_ROW_BYTES * rows or not _computes(loading):
        return False
    looking_up = sum(loading.shares.get(each, 0) for each in _LOOKING_UP)
    if _collects(loading) and rows < _ROWS_AS_GARBAGE_FROM:
        return False
    return loading.cpu_s / rows < (_LOOKED_UP_ROW_S if looking_up > 2 / 3 else _ROW_S)


def _has_large_batches(loading: Loading) -> bool:
    _, size, width = loading.largest
    copying = sum(loading.shares.get(each, 0) for each in (COLLATE, HAND_OVER))
    return size * width >= _LARGE_FROM and copying >= _MUCH


def _mostly_waits(loading: Loading) -> bool:
    helpers_s = loading.cost.of_a_fetch("others_cpu_s") if _has_helpers(loading) else 0
    # Helpers may wait for cores too, which the thread that waits for them cannot tell.
    return loading.blocked_s > 1.5 * loading.cpu_s + 4 * helpers_s


def _has_helpers(loading: Loading) -> bool:
    """Tells whether other threads work for a fetch. A pool that only spins beside it does not."""
    arrow = share_of(loading.places, lambda x: (x.innermost or "").startswith(_READ_BY_POOLS))
    return arrow > 1 / 2 or stages.waits_on_threads(loading.places)


def _waits_for_fetches(loading: Loading) -> bool:
    return loading.is_busy or loading.is_mostly_at_starts or has_slow_samples(loading)


def _computes(loading: Loading) -> bool:
    return loading.is_busy and not _mostly_waits(loading)


# The first that holds is the cause.
_CAUSES: list[tuple[str, Callable[[Loading], bool]]] = [
    ("epoch-start", _is_slow_to_start),
    ("unknown", lambda x: not x.wall_s),
    ("idle-workers", _has_idle_workers),
    ("affinity", _is_pinned),
    ("oversubscription", _is_oversubscribed),
    ("slow-samples", lambda x: has_slow_samples(x) and x.keeps_order),
    ("per-row", _goes_row_by_row),
    ("garbage-collection", _collects),
    ("large-batches", _has_large_batches),
    ("latency", lambda x: _waits_for_fetches(x) and _mostly_waits(x)),
    ("cpu", lambda x: _waits_for_fetches(x) or not x.workers),
    ("hand-over", lambda loading: True),
]
