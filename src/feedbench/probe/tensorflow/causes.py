"""Says what is behind a Session's wait: making or converting a feed, or whoever fills a queue."""

from __future__ import annotations

import threading
import time
import weakref
from typing import Any

from .. import places
from ..facts import Cause, Site, site_text
from ..loader import Loader, Typical
from ..sampler import Sampler

_THREADS_KEPT = 256
_QUICK_RUN_S = 0.002  # between a thread's runs, so that the runs themselves are the cost
_UNORDERED = "With several threads the order of the elements differs between runs."
_COMPARED_FROM_S = 0.0005  # a shorter gap is not worth a look at what is fed
_VALUES_COMPARED, _ENOUGH_SAMPLES = 61, 300

BETWEEN_RUNS = Cause(
    "that is Python between Session.run calls, during which the graph is idle",
    None,
    "Make the batches ahead of the step, in a thread or with tf.data and prefetch(), or do less "
    "for each.",
    "Batches that are made ahead take memory, and random draws may change order.",
    "in-loop",
)


def explain_feed(name: str, value: Any, dtype: Any, site: Site | None) -> Cause:
    have = getattr(value, "dtype", None)
    if have is not None and have == dtype.as_numpy_dtype:
        what, fix = "copies the arrays", "Feed less, such as bytes that the graph casts."
    else:
        kind = f"Python {type(value).__name__}s" if have is None else f"{have} arrays"
        what = f"converts the {kind}"
        fix = f"Convert the data to a {dtype.name} NumPy array once, and feed slices of it."
    effects = "None on the results. The whole array must fit in memory."
    text = f"Session.run {what} fed to '{name}' at every step"
    return Cause(text, site, fix, effects, "in-loop")


def explain_runners(queue: Any) -> Cause | None:
    """Explains a queue from the graph, since its runners do not go through Session.run."""
    runners = queue.graph.get_collection("queue_runners")
    threads = sum(len(each.enqueue_ops) for each in runners if each.queue.queue_ref.op is queue)
    if not threads:
        return None
    text = f"in the graph, a queue runner fills '{queue.name}' from {_threads(threads)}"
    fix = "Raise num_threads, make the elements faster, or move to tf.data."
    return Cause(text, None, fix, _UNORDERED)


def _threads(count: int) -> str:
    return "one thread" if count == 1 else f"{count} threads"


class Producers:
    """Counts the runs that fill one queue."""

    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._calls = self._rows = 0
        self._ran_at, self._interval = 0.0, Typical()
        self._site: Site | None = None

    def ran(self, op: Any, fed: Any) -> None:
        if not self._calls:
            self._site = places.caller()
        if len(self._threads) < _THREADS_KEPT:
            self._threads.add(threading.get_ident())
        rows = 1
        if "Many" in op.type:
            shape = op.inputs[1].shape
            sizes = (len(value) for value in fed.values() if value.ndim)
            rows = (shape.as_list()[0] if shape.rank else None) or next(sizes, 1)
        earlier, self._ran_at = self._ran_at, time.monotonic()
        self._interval.add(self._ran_at - earlier)
        self._calls += 1
        self._rows += rows

    def explain(self, queue: str) -> Cause:
        threads, rows, site = len(self._threads), self._rows / self._calls, self._site
        who = _threads(threads) + (" fills" if threads == 1 else " fill")
        where = f"at {site_text(site)}" if site else "in a library"
        each = "one element" if rows == 1 else f"{rows:,.0f} elements"
        fix = "Enqueue a whole batch at each call, with enqueue_many."
        effects = "None on the results."
        if rows >= 16 or not site:
            fix = "Make the elements faster, fill the queue from more threads, or move to tf.data."
            effects = _UNORDERED
        cause = f"{who} the queue '{queue}' {where}, with {each} for each Session.run"
        is_per_row = rows < 16 and self._interval.value * threads < _QUICK_RUN_S
        return Cause(cause, site, fix, effects, "per-row" if is_per_row else "unknown")


class FeedGaps:
    """Counts the time before each training run with a `feed_dict` as the making of its batch."""

    def __init__(self, loader: Loader, sampler: Sampler) -> None:
        self._loader, self._sampler = loader, sampler
        self._usual = Typical()
        self._marks: list[Any] = []
        self._beyond_conversion_s = 0.0

    @property
    def outweigh_conversion(self) -> bool:
        return self._beyond_conversion_s > 0

    def waited(self, began: float, ended: float, converting: float, fed: Any) -> float:
        """Returns the steady part of a gap. The rest, such as a checkpoint, stays a pause."""
        loader, gap = self._loader, ended - began
        is_long = gap >= _COMPARED_FROM_S
        if is_long and self._is_fed_again(fed):
            loader.facts["refed_gaps_s"] = loader.facts.get("refed_gaps_s", 0.0) + gap
            return 0.0
        self._usual.add(gap)
        steady = min(gap, 2 * self._usual.value)
        self._beyond_conversion_s += steady - converting
        is_telling = is_long and steady == gap > converting
        if is_telling and loader.stages.samples < _ENOUGH_SAMPLES and loader.is_slow:
            loader.stages.merge(self._sampler.between(began, ended))
        return steady

    def _is_fed_again(self, fed: Any) -> bool:
        before, arrays = self._marks, [each for each in fed.values() if each.ndim]
        self._marks = [_mark(each) for each in arrays]
        return len(before) == len(arrays) and all(
            old() is array if callable(old) else old == new
            for old, new, array in zip(before, self._marks, arrays)
        )


def _mark(array: Any) -> Any:
    """Returns what recognises an array without holding it. Its id alone may be reused."""
    if array.base is not None:
        return weakref.ref(array)
    # A weak reference would make the script's `resize` of an array that owns its memory fail.
    return id(array), hash(array.flat[:: array.size // _VALUES_COMPARED | 1].tobytes())
