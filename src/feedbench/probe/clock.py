"""Shares out the training thread's time.

The thread is either in a loader or in the *gap* before its next call to one. A gap after a batch
is a step, and what it takes beyond the usual is a pause. A *mark* is a backward pass or an update.
"""

from __future__ import annotations

import collections
import threading
import time
from typing import Any, Callable

from . import collector
from .credit import Credit
from .loader import Loader, Typical
from .places import Tally

OPENED, BATCH, ENDED = "opened", "batch", "ended"  # how a call to a loader came out

_PAUSE_FROM_S = 0.03  # beyond twice the usual step
_ADJACENT_S = 0.001
_MANY_MARKS = 16
# Steps too short to hold a pause are only noted. Booking several at a time finds its code cached.
_BOOKED_AT_ONCE, _NOTED_AFTER_BATCHES = 32, 32


class Clock:
    def __init__(self, loaders: list[Loader], seen: Callable[[float, float], Tally]) -> None:
        self._loaders, self._seen = loaders, seen
        self._credit = Credit()
        self.ended = 0.0  # the latest call, and so the start of the open gap
        self.compiling_s = 0.0  # in that gap, as are the next four
        self._collected_s = collector.seconds[0]  # its start, on the garbage collector's clock
        self._steps = 1
        self._marks = 0
        self._marked = 0.0
        self._marks_a_step = 0
        self._last: Loader | None = None
        self._outcome = ENDED
        self._calls_began = 0.0  # the latest call, with the opening just before it
        self._first: dict[str, Any] | None = None
        self._in_loop = False
        self._unfed_s = 0.0  # training between passes, on batches from elsewhere
        # Of the last loader: each gap, its marks and its steps, and the wait that ended it.
        self._noted: collections.deque[tuple[float, int, int, float]] = collections.deque()
        self._booking = threading.RLock()

    @property
    def trained_steps(self) -> int:
        """With an estimate of those since the last pass ended."""
        unfed = self._marks // self._marks_a_step if self.is_unfed and self._marks_a_step else 0
        return self._credit.steps + unfed

    @property
    def is_unfed(self) -> bool:
        return self._marks >= _MANY_MARKS and self._outcome != BATCH

    def called(
        self, loader: Loader, began: float, ended: float, outcome: str, steps: int = 1
    ) -> None:
        if self._outcome != OPENED or began - self.ended > _ADJACENT_S:
            self._calls_began = began
        goes_on = loader is self._last and outcome == self._outcome == BATCH and self._in_loop
        is_plain = ended - self.ended < _PAUSE_FROM_S and not self.compiling_s
        if goes_on and is_plain and loader.batches >= _NOTED_AFTER_BATCHES:
            self._noted.append((began - self.ended, self._marks, self._steps, ended - began))
            self._marks, self._collected_s = 0, collector.seconds[0]
            if len(self._noted) >= _BOOKED_AT_ONCE:
                self._book_noted()
        else:
            self.close_gap(began, loader, outcome)
            if self._in_loop:
                self._waited(loader, began, ended - began, outcome)
        self._last, self._outcome, self.ended, self._steps = loader, outcome, ended, steps
        waiting = self._credit.waiting
        if outcome != BATCH:
            loader.fresh = True
            waiting.pop(loader, None)
            return
        loader.passes += loader.fresh
        loader.batches += steps
        loader.fresh = loader.epoch_ended = False
        waiting[loader] = waiting.get(loader, 0) + steps
        if self._first is None:
            self._start_over()

    def trained(self) -> None:
        self._marks += 1
        self._marked = time.monotonic()
        credit = self._credit
        if credit.waiting:
            if not credit.steps and self._last in credit.waiting:
                self._start_over()  # a look at one batch, or a sanity check, was part of start-up
            credit.settle(self._last)

    def close_gap(self, now: float, following: Loader, outcome: str) -> None:
        self._book_noted()
        last, began, marks, is_unfed = self._last, self.ended, self._marks, self.is_unfed
        compiling, collected_s = min(self.compiling_s, now - began), collector.seconds[0]
        collecting = collected_s - self._collected_s
        self.compiling_s, self._collected_s = 0.0, collected_s
        self.ended, self._marks = now, 0
        if last is None or self._first is None:
            return
        if not self._in_loop:
            seen = self._seen(began, now).record()
            self._first.update(ended=now, compile_s=compiling, places=seen)
            self._in_loop = True
            return
        times, beyond = last.times, now - began - compiling
        times.compile_s += compiling
        if self._outcome == BATCH:
            beyond = self._take_step(last, beyond, marks, self._steps)
        elif marks and last.trained:
            training_s = max(0, min(beyond, self._marked - began))
            times.step_s += training_s
            self._unfed_s += training_s * is_unfed
            began, beyond = began + training_s, beyond - training_s
        if following is last and not beyond:
            return
        is_leaving = following is not last
        at_edge = self._outcome != BATCH or last.epoch_ended
        at_edge = at_edge or (not last.trained if is_leaving else outcome == OPENED)
        if is_leaving and self._outcome == BATCH and not last.epoch_ended:
            last.paused("other loader", last.batches, now, 0, Tally())
        if at_edge:
            times.between_s += beyond
        else:
            times.pause_s += beyond
        if beyond > _PAUSE_FROM_S:
            step = last.batches if last.trained else self._credit.steps or last.batches
            if collecting > beyond / 2:
                last.paused("garbage collection", step, began, beyond, Tally())
            else:
                kind = "between epochs" if at_edge else "step"
                last.paused(kind, step, began, beyond, self._seen(began, now))

    def totals(self) -> list[tuple[int, float]]:
        """For each loader: its steps so far, and their seconds with their waits and pauses."""
        self._book_noted()
        times = [loader.times for loader in self._loaders]
        return [(t.steps, t.wait_s + t.edge_wait_s + t.step_s + t.pause_s) for t in times]

    def _book_noted(self) -> None:
        with self._booking:  # the thread that saves the record does this too
            while self._noted and self._last:
                gap, marks, steps, wait_s = self._noted.popleft()
                self._take_step(self._last, gap, marks, steps)
                self._waited(self._last, self.ended, wait_s, BATCH)

    def _take_step(self, loader: Loader, gap: float, marks: int, steps: int) -> float:
        """Gives what is left of the gap. Only steps with as many marks are compared, since those
        that end a round of accumulation, or also train a second model, rightly take longer.
        """
        self._marks_a_step = marks or self._marks_a_step
        typical = loader.typical_steps.get(min(marks, _MANY_MARKS))
        if typical is None:
            typical = loader.typical_steps[min(marks, _MANY_MARKS)] = Typical()
        usual = typical.value * steps
        step = usual if typical.count >= 3 and gap > 2 * usual + _PAUSE_FROM_S else gap
        typical.add(gap / steps)
        times = loader.times
        times.step_s += step
        times.steps += steps
        if loader.passes == 1:
            times.first_pass_step_s += step
        return gap - step

    def _waited(self, loader: Loader, began: float, seconds: float, outcome: str) -> None:
        times = loader.times
        if loader.passes == 1 and not loader.fresh:
            times.first_pass_wait_s += seconds
        if outcome != BATCH or loader.fresh:
            times.edge_wait_s += seconds
            times.edges += outcome == BATCH
            loader.judge_speed()
            return
        times.wait_s += seconds
        loader.judge_speed()
        loader.keep_totals()
        usual = loader.typical_wait
        if usual.count >= 3 and seconds > 4 * usual.value + _PAUSE_FROM_S:
            loader.paused("input", loader.batches, began, seconds - usual.value, Tally())
        usual.add(seconds)

    def _start_over(self) -> None:
        self._book_noted()
        wait_s = self.ended - self._calls_began
        self._first = {"began": self._calls_began, "wait_s": wait_s, "ended": None}
        self._in_loop = False
        for loader in self._loaders:
            loader.restart_times()

    def record(self, now: float, is_final: bool) -> dict[str, Any]:
        self._book_noted()
        open_s = max(0, self._marked - self.ended) if self._marks and self._in_loop else 0
        after = self._seen(self.ended + open_s, now) if is_final else Tally()
        return {
            "first_step": self._first and dict(self._first),
            "loop_ended": self.ended,
            "last_step_s": open_s,
            "unfed_s": self._unfed_s + open_s * (self._marks >= _MANY_MARKS),
            "after_loop": after.record(),
            "saw_gradients": bool(self._marked),
        }
