"""Each kind of Player carries out one order. The script gets each batch once, and in its order."""

from __future__ import annotations

import collections
import itertools
import time
from typing import Any, Callable, Generator, Iterator

from .. import handlers
from . import CEILING, PASSES, Order, Turn, stopwatch, training_loader, variants, window
from .stopwatch import Stopwatch

Batches = Generator[Any, None, None]
Report = Callable[[Turn], None]
_WARMING_STEPS = 3


class Indices:
    """The batches of indices of one pass, which the script's own sampler draws as they are due."""

    def __init__(self, drawn: Iterator[Any], count: int | None, total: int | None) -> None:
        self._drawn, self.left, self.total = drawn, count, total
        self._returned: collections.deque[Any] = collections.deque()
        self.is_over = False

    def take(self, count: int | None) -> Iterator[Any]:
        for _ in itertools.repeat(None) if count is None else range(count):
            try:
                batch = self._returned.popleft() if self._returned else next(self._drawn)
            except StopIteration:
                self.is_over = True
                return
            self.left = self.left - 1 if self.left else None  # a sampler's length may be wrong
            yield batch

    def give_back(self, batches: collections.deque[Any]) -> None:
        self._returned.extendleft(reversed(batches))
        self.left = None if self.left is None else self.left + len(batches)
        self.is_over = self.is_over and not batches

    def are_left(self) -> bool:
        """Tells whether the pass goes on. It draws ahead only where no length says so."""
        if not self.left and not self.is_over:
            left = self.left
            self.give_back(collections.deque(self.take(1)))
            self.left = None if not self.is_over else left
        return not self.is_over or bool(self._returned)


class Feed:
    """The sampler of a variant's loader. It remembers what the script has not yet been given."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self.batch_size = getattr(source.batch_sampler, "batch_size", None)
        self.undelivered: collections.deque[Any] = collections.deque()
        self.coming: Iterator[Any] = iter(())

    def __len__(self) -> int:
        return len(self._source)

    def __iter__(self) -> Iterator[Any]:
        for batch in self.coming:
            self.undelivered.append(batch)
            yield batch


class Player:
    def __init__(self, source: Any, order: Order, report: Report) -> None:
        self.source, self.order, self._report = source, order, report
        self.is_over = self.is_playing = False
        self.is_taken = False  # by a pass that is under way
        # Of a pass that the script has left. It is reported with the next, unless that was a crash.
        self.so_far: Turn = {"steps": 0}

    def finish(self, turn: Turn) -> None:
        if not self.is_over:
            self.is_over = True
            self._report(turn)

    def leave(self) -> None:
        """Ends a turn that its pass has cut short."""
        self.finish(self.so_far)

    def fail(self, error: Exception) -> None:
        """Reports a variant's error, and raises one that is the script's own."""
        is_handlers = handlers.raised(error) and "DataLoader worker" not in str(error)
        if is_handlers or self.order.variant == variants.own(self.source):
            raise error
        self.finish({"steps": 0, "failure": _last_line(error)})


class Steps(Player):
    """Gives some of a map-style loader's batches as a short pass of their own, so that no batch is
    prefetched before the clock starts. A few untimed ones come first, and pay for all that happens
    only once.
    """

    def __init__(self, source: Any, order: Order, report: Report, is_first: bool) -> None:
        super().__init__(source, order, report)
        variant, self._feed = order.variant, Feed(source)
        self._loader: Any = None
        self._iterator: Any = None
        pays_once = order.kind != CEILING and (variant.persistent or variant.fast)
        warming = _WARMING_STEPS * order.group * is_first
        self._priming = max(warming, pays_once * max(1, variant.workers))
        self._once_s: float | None = None
        self._started = time.monotonic()

    def play(self, indices: Indices) -> Batches:
        """Yields batches until the turn or the pass is over."""
        self._feed.undelivered.clear()
        self._iterator, lost = None, 0  # which ends the workers of a pass that was left
        self.is_taken = True
        try:
            if self._loader is None:
                self._loader = variants.build(self.source, self.order, self._feed)
                self._started = time.monotonic()
            least = window(self.order, False)[2]
            if indices.left is not None and indices.total:
                timed = indices.left - self._priming
                if timed < min(least, indices.total):  # too few are left, so it waits for a pass
                    self._priming = indices.left
            if self._priming:
                yield from self._prime(indices)
            else:
                self.is_playing = True
                yield from self._time(indices)
        except Exception as error:
            indices.give_back(self._feed.undelivered)
            self.fail(error)
            lost = len(self._feed.undelivered)
        finally:
            self.is_taken = False
            if self.is_over:  # left to the collector, its workers would take seconds to end
                _close(self._iterator)
        if lost:  # if the fault is in the data, the script now meets it as it would have
            yield from as_it_is(self.source, indices, lost)

    def _opened(self) -> Any:
        self._iterator = iter(self._loader)
        return self._iterator

    def _prime(self, indices: Indices) -> Batches:
        self._feed.coming, self._priming = indices.take(self._priming), 0
        began = time.monotonic()
        for batch in self._opened():
            self._once_s = self._once_s or time.monotonic() - began
            self._feed.undelivered.popleft()
            yield batch

    def _time(self, indices: Indices) -> Batches:
        order, feed = self.order, self._feed
        steps = min(order.count, indices.left or order.count)
        feed.coming, buffered = indices.take(steps), None
        found: Turn = {}
        if order.kind == CEILING:
            buffered = _drained(collections.deque(self._opened()))
        elif order.home:  # its cache gets these samples, and the script does not yet
            began = time.monotonic()
            if count := sum(1 for _ in self._opened()):
                found["fill_s"] = (time.monotonic() - began) / count
            indices.give_back(feed.undelivered)
            feed.undelivered.clear()
            feed.coming = indices.take(steps)
        watch = Stopwatch(order, steps, is_stream=False)
        since = self._started if order.variant.persistent else watch.began
        iterator = buffered or self._opened()
        try:
            for batch in iterator:
                watch.giving()
                if watch.steps == steps:  # a framework may never ask for more
                    found.update(stopwatch.of_workers(iterator, time.monotonic() - since))
                    began = time.monotonic()
                    next(iterator, None)
                    found.update(watch.read(time.monotonic() - began))
                    if self._once_s and (order.variant.persistent or order.variant.fast):
                        found["once_s"] = max(0, self._once_s - watch.first_s)
                    self.finish({**found, **stopwatch.of_batch(batch), **_ways(self._loader)})
                    _close(iterator)
                feed.undelivered.popleft()
                yield batch
                watch.asked()
        finally:
            self.so_far = {**found, **watch.read()}
        self.leave()

    def leave(self) -> None:
        if not self.is_over:
            self.finish({**self.so_far, **_ways(self._loader)})


class Stream(Player):
    """Times some batches of a stream, whose loader cannot change before its pass is over."""

    def play(self, iterator: Any, started: float, is_first: bool) -> Batches:
        self.is_playing = True
        try:
            yield from itertools.islice(iterator, _WARMING_STEPS * self.order.group * is_first)
            yield from self._time(iterator, started)
        except Exception as error:  # no other loader can take up a stream where it broke off
            self.fail(error)
            raise

    def _time(self, iterator: Any, started: float) -> Batches:
        order = self.order
        batches: Iterator[Any] = itertools.islice(iterator, order.count)
        if order.kind == CEILING:
            batches = _drained(collections.deque(batches))
        watch = Stopwatch(order, order.count, is_stream=True)
        try:
            for batch in batches:
                watch.giving()
                if watch.steps == order.count:
                    used = stopwatch.of_workers(iterator, time.monotonic() - started)
                    self.finish({**watch.read(), **used, **stopwatch.of_batch(batch)})
                yield batch
                watch.asked()
        finally:
            self.so_far = watch.read()
        self.leave()


class Passes(Player):
    """Gives whole passes, as the edited script would, and times all from the first to the last."""

    def __init__(self, source: Any, order: Order, report: Report) -> None:
        super().__init__(source, order, report)
        self._loader: Any = None
        self._passes = self._steps = 0
        self._began = self._last = 0.0

    def play(self, source: Any, has_trained: bool) -> Batches:
        if self._loader is None or source is not self.source:
            self.source, self._loader = source, variants.build(source, self.order)
        if not self._steps or not has_trained:  # a script may look at a batch before it trains
            self._began, self._steps, self._passes = time.monotonic(), 0, 0
        count, given = None if training_loader.is_stream(source) else len(source), 0
        self._passes += 1
        try:
            for batch in self._loader:
                self._last, self._steps, given = time.monotonic(), self._steps + 1, given + 1
                if given == count:  # a framework may never ask for more
                    self.tell()
                yield batch
            training_loader.await_device()
            self._last = time.monotonic()
        finally:
            self.tell()
            self.is_over = self._passes >= self.order.count

    def leave_out(self, seconds: float) -> None:
        self._began += seconds

    def tell(self) -> None:
        if self._steps:
            seconds = self._last - self._began
            self._report({"steps": self._steps, "passes": self._passes, "seconds": seconds})


def as_it_is(source: Any, indices: Indices, count: int | None = None) -> Any:
    """Returns the script's own kind of loader for its next batches, or for all that are left."""
    (feed := Feed(source)).coming = indices.take(count)
    return variants.build(source, Order(variants.own(source), PASSES, 1), feed)


def _drained(buffer: collections.deque[Any]) -> Iterator[Any]:
    while buffer:
        yield buffer.popleft()


def _close(iterator: Any) -> None:
    getattr(iterator, "_shutdown_workers", bool)()


def _ways(loader: Any) -> Turn:
    if not variants.is_fast(type(loader)):
        return {}
    return {"ways": list(loader.ways)}


def _last_line(error: Exception) -> str:
    """Returns the cause, which ends the traceback that a worker's error holds."""
    last = (str(error).strip().splitlines() or [""])[-1]
    name = type(error).__name__
    return (last if last.startswith(name) else f"{name}: {last}")[:300]
