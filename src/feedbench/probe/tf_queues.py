"""Says what is behind a Session's wait: the conversion of a feed, or whoever fills a queue."""

from __future__ import annotations

import os
import threading
from typing import Any

from . import places

_THREADS_KEPT = 256
_UNORDERED = "With several threads the order of the elements differs between runs."


def explain_feed(name: str, value: Any, dtype: Any, site: Any) -> dict[str, Any]:
    have = getattr(value, "dtype", None)
    if have is not None and have == dtype.as_numpy_dtype:
        what, fix = "copies the arrays", "Feed less, such as bytes that the graph casts."
    else:
        kind = f"Python {type(value).__name__}s" if have is None else f"{have} arrays"
        what = f"converts the {kind}"
        fix = f"Convert the data to a {dtype.name} NumPy array once, and feed slices of it."
    return {
        "cause": f"Session.run {what} fed to '{name}' at every step",
        "cause_site": site,
        "fix": fix,
        "side_effects": "None on the results. The whole array must fit in memory.",
    }


def explain_runners(queue: Any) -> dict[str, Any]:
    """Read from the graph, since their threads do not go through Session.run."""
    runners = queue.graph.get_collection("queue_runners")
    threads = sum(len(each.enqueue_ops) for each in runners if each.queue.queue_ref.op is queue)
    if not threads:
        return {}
    return {
        "cause": f"in the graph, a queue runner fills '{queue.name}' from {_threads(threads)}",
        "fix": "Raise num_threads, make the elements faster, or move to tf.data.",
        "side_effects": _UNORDERED,
    }


def _threads(count: int) -> str:
    return "one thread" if count == 1 else f"{count} threads"


class Producers:
    """The runs that fill one queue."""

    def __init__(self) -> None:
        self._threads: set[int] = set()
        self._calls = self._rows = 0
        self._site: tuple[str, int] | None = None

    def ran(self, op: Any, fed: Any) -> None:
        if not self._calls:
            self._site = next(iter(places.callers()), None)
        if len(self._threads) < _THREADS_KEPT:
            self._threads.add(threading.get_ident())
        rows = 1
        if "Many" in op.type:
            shape = op.inputs[1].shape
            sizes = (len(value) for value in fed.values() if value.ndim)
            rows = (shape.as_list()[0] if shape.rank else None) or next(sizes, 1)
        self._calls += 1
        self._rows += rows

    def explain(self, queue: str) -> dict[str, Any]:
        threads, rows, site = len(self._threads), self._rows / self._calls, self._site
        who = _threads(threads) + (" fills" if threads == 1 else " fill")
        where = f"at {os.path.basename(site[0])}:{site[1]}" if site else "in a library"
        each = "one element" if rows == 1 else f"{rows:,.0f} elements"
        fix = "Enqueue a whole batch at each call, with enqueue_many."
        effects = "None on the results."
        if rows >= 16 or not site:
            fix = "Make the elements faster, fill the queue from more threads, or move to tf.data."
            effects = _UNORDERED
        cause = f"{who} the queue '{queue}' {where}, with {each} for each Session.run"
        return {"cause": cause, "cause_site": site, "fix": fix, "side_effects": effects}
