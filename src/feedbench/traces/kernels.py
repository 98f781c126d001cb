"""Where a GPU's time went: by step, in its longest gaps, and by kernel."""

from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from feedbench.timing.activity import Activity, Kind
from feedbench.timing.intervals import Array, Intervals


@dataclass(frozen=True)
class Breakdown:
    """The five after `span_us` are disjoint and add up to it. The last four add up to `idle_us`."""

    span_us: float
    compute_us: float
    copy_us: float
    decoding_us: float
    communication_us: float
    idle_us: float
    loader_us: float
    launch_us: float
    sync_us: float
    other_us: float


@dataclass(frozen=True)
class Gap:
    """A time in which nothing ran on the GPU."""

    at_us: float  # from the GPU's first work
    step: int | None
    time: Breakdown
    after: str
    before: str


@dataclass(frozen=True)
class Cost:
    name: str
    kind: Kind
    calls: int
    total_us: float


def by_step(activity: Activity) -> list[Breakdown]:
    """Each from the end of the previous step's GPU work to the end of its own, so they tile."""
    return _between(activity, activity.edges())


def by_slice(activity: Activity, count: int) -> list[Breakdown]:
    """Of the span, in equal parts."""
    first, last = activity.edges()[[0, -1]]
    return _between(activity, first + np.linspace(0, last - first, count + 1).astype(np.int64))


def total(breakdowns: Iterable[Breakdown]) -> Breakdown:
    parts = list(breakdowns)
    # Rounding to the nanoseconds that they were made from drops the error of adding floats.
    sums = (sum((getattr(part, each.name) for part in parts), 0.0) for each in fields(Breakdown))
    return Breakdown(*(round(each, 3) for each in sums))


def _between(activity: Activity, edges: Array) -> list[Breakdown]:
    # Each layer gets only the time that those before it left, so nothing is counted twice.
    covered, left, shares = Intervals.none(), np.diff(edges), []
    for layer in (*Kind, activity.host.loader, activity.host.sync, activity.host.launch):
        covered |= activity.running(layer) if isinstance(layer, Kind) else layer
        still_left = np.diff(edges) - covered.between(edges)
        shares.append(left - still_left)
        left = still_left
    compute, communication, decoding, copy, loader, sync, launch = shares
    idle = loader + sync + launch + left
    columns = (np.diff(edges), compute, copy, decoding, communication, idle, loader, launch, sync)
    return [Breakdown(*row) for row in (np.column_stack([*columns, left]) / 1000).tolist()]


def input_wait_us(activity: Activity) -> float:
    """The loader's share of the idle time, and of the time that went to decoding and copies."""
    span, model = activity.edges()[[0, -1]], activity.running(Kind.COMPUTE)
    model |= activity.running(Kind.COMMUNICATION)
    return float(((model | activity.host.loader).between(span) - model.between(span))[0] / 1000)


def first_wait_us(activity: Activity) -> float:
    """Time in the loader before the GPU's first work, which is outside every step's span."""
    loader, first = activity.host.loader, activity.start.min()
    return float((loader.end.clip(max=first) - loader.start).clip(0).sum() / 1000)


def longest_gaps(activity: Activity, count: int) -> list[Gap]:
    edges = _edges_of_longest_gaps(activity, count)
    if not len(edges):
        return []
    steps = activity.edges()
    gaps = [
        Gap(
            at_us=float((start - steps[0]) / 1000),
            step=activity.steps[np.searchsorted(steps, end) - 1],
            time=time,
            after=activity.names[activity.name[(activity.end == start).argmax()]],
            before=activity.names[activity.name[(activity.start == end).argmax()]],
        )
        for (start, end), time in zip(
            edges.reshape(-1, 2), _between(activity, edges)[::2], strict=True
        )
    ]
    return sorted(gaps, key=lambda gap: -gap.time.span_us)


def _edges_of_longest_gaps(activity: Activity, count: int) -> Array:
    busy = Intervals.of(activity.start, activity.end)
    shortness = busy.end[:-1] - busy.start[1:]
    chosen = np.sort(np.argsort(shortness, kind="stable")[:count])
    return np.column_stack([busy.end[chosen], busy.start[chosen + 1]]).ravel()


def costs(activity: Activity) -> list[Cost]:
    """Every kernel's own time, the costliest first. Kernels that overlap each count in full."""
    calls = np.bincount(activity.name)
    times = np.bincount(activity.name, activity.end - activity.start) / 1000
    kinds = np.full(len(calls), Kind.COPY)
    kinds[activity.name] = activity.kind
    return [
        Cost(activity.names[place], Kind(kinds[place]), int(calls[place]), float(times[place]))
        for place in np.argsort(-times, kind="stable")
        if kinds[place] != Kind.COPY
    ]
