"""Works out where a GPU's time went, and what a kernel does, going by its name."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, fields

import numpy as np

from feedbench.timing.timeline import Array
from feedbench.traces.activity import Activity, Intervals, WorkKind

# Patterns are in lower case and begin with a literal, which is many times faster on long names.
_COMMUNICATION = tuple(re.compile(f"{word}(?<![a-z]{word})") for word in ("nccl", "rccl", "msccl"))
_DECODING = ("dali::", "n4dali", "nvjpeg", "nvimgcodec", "nvtiff", "rocjpeg")


@dataclass(frozen=True)
class Breakdown:
    """A Breakdown splits a span of a GPU's time by what it did, and its idle time by cause.

    The five after `span_us` are disjoint and add up to it. The last four add up to `idle_us`.
    """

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


def by_step(activity: Activity) -> list[Breakdown]:
    """Breaks down each step, from the end of the last one's GPU work to the end of its own."""
    return between(activity, activity.edges())


def total(breakdowns: Iterable[Breakdown]) -> Breakdown:
    parts = list(breakdowns)
    # Rounding to the nanoseconds that they were made from drops the error of adding floats.
    sums = (sum((getattr(part, each.name) for part in parts), 0.0) for each in fields(Breakdown))
    return Breakdown(*(round(each, 3) for each in sums))


def between(activity: Activity, edges: Array) -> list[Breakdown]:
    """Breaks down the time from each of the rising `edges` to the next."""
    # Each layer gets only the time that those before it left, so nothing is counted twice.
    covered, left, shares = Intervals.of(), np.diff(edges), []
    for layer in (*WorkKind, activity.host.loader, activity.host.sync, activity.host.launch):
        covered |= activity.running(layer) if isinstance(layer, WorkKind) else layer
        still_left = np.diff(edges) - covered.between(edges)
        shares.append(left - still_left)
        left = still_left
    compute, communication, decoding, copy, loader, sync, launch = shares
    idle = loader + sync + launch + left
    columns = (np.diff(edges), compute, copy, decoding, communication, idle, loader, launch, sync)
    return [Breakdown(*row) for row in (np.column_stack([*columns, left]) / 1000).tolist()]


def input_wait_us(activity: Activity) -> float:
    """Returns the time in the loader while the GPU was idle, decoding or copying."""
    span, model = activity.edges()[[0, -1]], activity.running(WorkKind.COMPUTE)
    model |= activity.running(WorkKind.COMMUNICATION)
    return float(((model | activity.host.loader).between(span) - model.between(span))[0] / 1000)


def first_wait_us(activity: Activity) -> float:
    """Returns the time in the loader before the GPU's first work, which is in no step's span."""
    loader, first = activity.host.loader, activity.start.min()
    return float((loader.end.clip(max=first) - loader.start).clip(0).sum() / 1000)


def kind_of(kernel: str) -> WorkKind:
    """Returns the kind of work that a kernel does, going by its name."""
    kernel = kernel.lower()
    if any(form.search(kernel) for form in _COMMUNICATION):
        return WorkKind.COMMUNICATION
    return WorkKind.DECODING if any(word in kernel for word in _DECODING) else WorkKind.COMPUTE
