"""Shares out the training thread's time.

The thread is either in a loader or in the *gap* before its next call to one. A gap after a batch
is a step, and what it takes beyond the usual is a pause.
"""

from __future__ import annotations

from typing import Any, Callable

from .loader import Loader
from .places import Tally

OPENED, BATCH, ENDED = "opened", "batch", "ended"  # how a call to a loader came out

_PAUSE_FROM_S = 0.03  # beyond twice the usual step
_ADJACENT_S = 0.001


class Clock:
    def __init__(self, loaders: list[Loader], seen: Callable[[float, float], Tally]) -> None:
        self._loaders, self._seen = loaders, seen
        self.trained_steps = 0
        self._saw_gradients = False
        self.compiling_s = 0.0  # in the open gap, like the next
        self.collecting_s = 0.0
        self._last: Loader | None = None
        self._outcome = ENDED
        self._ended = 0.0
        self._steps = 1  # in the open gap
        self._calls_began = 0.0  # of the latest calls with no real gap between them
        self._untrained: list[Loader] = []  # those that gave a batch in these calls
        self._first: dict[str, Any] | None = None

    def called(
        self, loader: Loader, began: float, ended: float, outcome: str, steps: int = 1
    ) -> None:
        if self._last is None or began - self._ended > _ADJACENT_S or self._last is loader:
            if self._outcome != OPENED or began - self._ended > _ADJACENT_S:
                self._calls_began = began
            self._untrained.clear()
        self.close_gap(began, loader, outcome)
        if self._first and self._first["ended"]:
            self._waited(loader, began, ended, outcome)
        self._last, self._outcome, self._ended, self._steps = loader, outcome, ended, steps
        if outcome != BATCH:
            loader.fresh = True
            return
        loader.passes += loader.fresh
        loader.batches += steps
        loader.fresh = loader.epoch_ended = False
        if loader not in self._untrained:
            self._untrained.append(loader)
        if self._first is None:
            self._start_over()

    def trained(self) -> None:
        """Gradients were taken, so the batches just fetched were for training."""
        self._saw_gradients = True
        if not self._untrained:
            return
        if not self.trained_steps:
            self._start_over()  # a look at one batch, or a sanity check, was part of start-up
        self.trained_steps += self._steps
        for loader in self._untrained:
            loader.trained += self._steps
        self._untrained.clear()

    @property
    def ended(self) -> float:
        return self._ended

    def set_aside(self, seconds: float) -> None:
        self._ended += seconds

    def close_gap(self, now: float, following: Loader, outcome: str) -> None:
        last, began = self._last, self._ended
        compiling, collecting = min(self.compiling_s, now - began), self.collecting_s
        self.compiling_s = self.collecting_s = 0.0
        self._ended = now
        if last is None or self._first is None:
            return
        if not self._first["ended"]:
            seen = self._seen(began, now).record()
            self._first.update(ended=now, compile_s=compiling, places=seen)
            return
        times, beyond = last.times, now - began - compiling
        times.compile_s += compiling
        if self._outcome == BATCH:
            beyond = self._take_step(last, beyond)
        at_edge = self._outcome != BATCH or last.epoch_ended
        at_edge = at_edge or (following is last and outcome == OPENED)
        if at_edge:
            times.between_s += beyond
        else:
            times.pause_s += beyond
            if following is not last:
                last.paused("other loader", now, 0, Tally())
        if beyond > _PAUSE_FROM_S:
            kind = "between epochs" if at_edge else "step"
            if collecting > beyond / 2:
                last.paused("garbage collection", began, beyond, Tally())
            else:
                last.paused(kind, began, beyond, self._seen(began, now))

    def _take_step(self, loader: Loader, gap: float) -> float:
        """Gives what is left of the gap."""
        typical = loader.typical_step
        usual = typical.value * self._steps
        step = usual if typical.count >= 3 and gap > 2 * usual + _PAUSE_FROM_S else gap
        typical.add(gap / self._steps)
        loader.times.step_s += step
        if loader.passes == 1:
            loader.times.first_pass_step_s += step
        loader.times.steps += self._steps
        return gap - step

    def _waited(self, loader: Loader, began: float, ended: float, outcome: str) -> None:
        seconds = ended - began
        if loader.passes == 1 and not loader.fresh:
            loader.times.first_pass_wait_s += seconds
        if outcome != BATCH or loader.fresh:
            loader.times.edge_wait_s += seconds
            loader.times.edges += outcome == BATCH
            return
        loader.times.wait_s += seconds
        usual = loader.typical_wait
        if usual.count >= 3 and seconds > 4 * usual.value + _PAUSE_FROM_S:
            loader.paused("input", began, seconds - usual.value, Tally())
        usual.add(seconds)

    def _start_over(self) -> None:
        wait_s = self._ended - self._calls_began
        self._first = {"began": self._calls_began, "wait_s": wait_s, "ended": None}
        for loader in self._loaders:
            loader.restart_times()

    def record(self, now: float, is_final: bool) -> dict[str, Any]:
        return {
            "first_step": self._first and dict(self._first),
            "loop_ended": self._ended,
            "after_loop": self._seen(self._ended, now).record() if is_final else [],
            "saw_gradients": self._saw_gradients,
        }
