"""Accounts for the training thread's time outside the model and the known loaders.

That time comes in *stretches*, each from the end of one such call to the start of the next. A
stretch's length is measured. Samples of the stack then tell what share of it made the batch, and
what share was other work. Neither counts while an asynchronous device is still busy.
"""

from __future__ import annotations

import collections
import sys
import time
from types import FrameType
from typing import Any, Callable

from .. import places
from ..clock import BATCH, Clock
from ..hook import Hook
from ..loader import Loader
from ..sampler import Sampler
from .dataflow import ASIDE, FEEDS, Dataflow
from .rests import Rests
from .steps import Steps
from .stretches import INPUT, NEITHER, OTHER, Kind, Seen

FORWARD, BACKWARD, UPDATE, LOADER = "forward", "backward", "update", "loader"

_EARLY_STEPS, _STACK_EVERY = 4, 16  # steps; the same line may be reached from another caller
_SITES_KEPT = 1024
_LONGEST_WATCH_S = 0.25  # beyond two steps
_OF_UPDATES = ("torch.optim.", "torch.amp.", "torch.nn.utils.", "keras.src.optimizers.")
_MOST_MARKS = 16  # that one forward pass is taken to lead to


class Loop:
    """Takes the hooks' word of each model call, and tells the Clock of the input in between."""

    samples = 0  # the Sampler never has enough of it

    def __init__(
        self,
        clock: Clock,
        sampler: Sampler,
        unfed_steps: Callable[[int], None],
        on_step: list[Callable[[Any], Any]],
    ) -> None:
        # `unfed_steps` is told of the steps that no known loader fed, as the last one begins.
        self._clock, self._sampler, self._unfed_steps = clock, sampler, unfed_steps
        self.on_step = on_step  # each is given the arguments of a step's first call
        self.steps, self.dataflow, self.rests = Steps(), Dataflow(), Rests()
        self.inside = False  # a call to the model
        self.sees_modules = False  # or else a compiled function may stand for the model
        self.times_input = False  # a hook times the input within the step, as for `Session.run`
        self._sees_batch = False
        # A hook sets this for an asynchronous device. The Sampler's thread calls it.
        self.is_device_busy: Callable[[], bool] | None = None
        # By the calls before and after a stretch: its Kind, and whether that needs samples.
        self._kinds: dict[tuple[str, str], Kind] = collections.defaultdict(Kind)
        self._wanting: dict[str, dict[str, bool]] = collections.defaultdict(dict)
        self._sites: set[Any] = set()
        self._marks_unseen, self._unseen_steps = _MOST_MARKS, 0  # with no forward pass before them
        self._count, self._step_began, self._step_s = 0, 0.0, 0.0
        self._after: str | None = None  # the kind of the open stretch, if there is one
        self._began, self._is_watched, self._is_set_up = 0.0, False, False
        self._seen: Seen | None = None
        self._in_loader = False
        self._input, self._other = places.Tally(), places.Tally()
        self._input_s = self._other_s = 0.0
        self._cpu_began = self._cpu_s = self._weighed_s = 0.0  # of the input in watched stretches
        self._waits = [0, 0]  # samples in a loader: all, and those with the device busy
        sampler.onlooker = self._glance

    # The events, all from the training thread.

    def enter(self, caller: FrameType, gradients: bool, arguments: Any) -> bool:
        """Notes that `caller` calls the model's forward pass, or a whole compiled step. Returns
        whether the hook should `describe` the call. At a limit it raises Stop.
        """
        if self.rests.left:
            return False
        site = id(caller.f_code), caller.f_lasti, gradients
        begins = self.steps.begins(site, gradients)
        if gradients:
            self._marks_unseen = 0
        now = self._close(FORWARD)
        if begins:
            self._step(now)
            for listener in self.on_step.copy() if self.on_step else ():
                listener(arguments)
        self.inside = True
        is_due = begins and (self._count <= _EARLY_STEPS or not self._count % _STACK_EVERY)
        if is_due or (site not in self._sites and len(self._sites) < _SITES_KEPT):
            self._sites.add(site)
            return True
        return False

    def describe(self, caller: FrameType, has_batch: bool = True) -> None:
        """Notes the way to a call. One that is given another model's output has no batch."""
        if self.dataflow.calls_model(caller, has_batch):
            self._wanting.clear()
            for kind in self._kinds.values():
                kind.doubt()
        self._sees_batch |= has_batch

    def leave(self, kind: str = FORWARD) -> None:
        self.inside = False
        self._open(kind)

    def marked(self, kind: str) -> None:
        """Notes the start of a backward pass, which its hook must `leave`, or an update's end."""
        if self.rests.left:
            if self._clock.gap.marks < _MOST_MARKS:
                return
            self._wake()  # training goes on without the loader
        now = self._close(kind)
        self._marks_unseen += 1
        if self._marks_unseen > _MOST_MARKS:  # so the marks alone must tell the steps
            self.sees_modules = False
            if self.steps.begins(kind, True):
                self._unseen_steps += 1
                self._step(now)
        self.steps.marks += 1
        self.steps.updates += kind == UPDATE
        self.steps.is_evaluating = False
        if kind == BACKWARD:
            self.inside = True
        else:
            self._open(kind)

    def loader_begins(self) -> None:
        self._close(LOADER)
        self._in_loader = True

    def loader_ended(self, loader: Loader, outcome: str, batches: int) -> None:
        self._in_loader, rests = False, self.rests
        if rests.left:
            self._other_s += rests.other_s
            if rests.left > 1 and outcome == BATCH and loader is rests.loader:
                rests.left -= 1
                self._clock.gap.input_s = rests.input_s
                return
            self._wake()
        gathered = self.steps.loader_called(loader, outcome, batches)
        if gathered and self.dataflow.part_of(places.stack_of(sys._getframe())) == FEEDS:
            loader.trained += gathered
        if outcome == BATCH and loader.trained and batches == 1:
            is_learning = bool(self.is_device_busy and loader.is_slow) or any(
                True in each.values() for each in self._wanting.values()
            )
            totals = time.monotonic(), self._input_s, self._other_s
            rests.batch_came(loader, self._count, totals, is_learning)
        self._open(LOADER)

    def sets_up(self) -> None:
        """Notes that the open stretch builds a model or an optimizer, and so is not input."""
        self._is_set_up = self._after is not None

    def record(self) -> dict[str, Any]:
        return {
            "sees_input": self.times_input
            or (self._sees_batch and 2 * self._unseen_steps < self._count),
            "loop_input": self._input.record(),
            "other_work": self._other.record(),
            "other_work_s": self._other_s,
            "loop_cpu_share": self._cpu_s / self._weighed_s if self._weighed_s else None,
            "starved": self._starved(),
            "device_busy": self._waits.copy(),
        }

    def _wake(self) -> None:
        self.rests.end()
        self._step_began = 0.0
        self.steps.unfed()  # the batch with which the rest began has had its step

    # The stretches.

    def _step(self, now: float) -> None:
        self._count += 1
        self._step_s = now - self._step_began if self._step_began else self._step_s
        self._step_began = now
        if steps := self.steps.unfed():
            self._unfed_steps(steps)

    def _open(self, after: str) -> None:
        if self.inside or self.rests.left or not self._sites:
            return
        self._after, self._began, self._seen = after, time.monotonic(), None
        wanting = self._wanting[after]
        self._is_watched = not wanting or True in wanting.values()
        if self._is_watched:
            self._cpu_began = time.thread_time()
            self._sampler.watch(self, None)

    def _close(self, before: str) -> float:
        after, now = self._after, time.monotonic()
        if after is None:
            return now
        self._after, seen, was_watched = None, self._seen, self._is_watched
        if was_watched:
            self._sampler.unwatch()
        if self._is_set_up or self.steps.is_evaluating:
            self._is_set_up = False
            return now
        kind = self._kinds[after, before]
        input_s, other_s = kind.divide(self._began, now, seen, was_watched)
        self._wanting[after][before] = kind.wants_samples(self._step_s)
        if was_watched and input_s:
            self._cpu_s += min(input_s, time.thread_time() - self._cpu_began)
            self._weighed_s += input_s
        self._input_s += input_s
        if self._clock.made_input(input_s):
            self._other_s += other_s
            if seen:
                self._input.merge(seen.by_role[INPUT])
                if other_s:
                    self._other.merge(seen.by_role[OTHER])
        return now

    def _starved(self) -> list[dict[str, Any]]:
        """Returns where the open stretch has been making a batch, or waiting for one."""
        seen = self._seen
        return seen.by_role[INPUT].record() if seen and self._after else []

    # The samples, from the Sampler's thread.

    def see(self, stack: places.Stack, seconds: float) -> None:
        began, now = self._began, time.monotonic()
        role, place = self._role(stack), places.place_of(stack)
        if began == self._began:  # or else the stretch has ended meanwhile
            seen = self._seen or Seen()
            seen.add(now, role, place, seconds)
            self._seen = seen
            if self._is_watched and now - began > 2 * self._step_s + _LONGEST_WATCH_S:
                self._is_watched = False  # the loop may be over
                self._sampler.unwatch(self._sampler.training_thread)

    def _role(self, stack: places.Stack) -> int:
        if any(each[0] is Hook.call.__code__ for each in stack):
            return NEITHER
        if self.is_device_busy and self.is_device_busy():
            return NEITHER
        part = self.dataflow.part_of(stack)
        if part == FEEDS:
            return INPUT
        # The loss follows a forward pass, and the optimizer a backward one.
        is_loss = self._after == FORWARD and part != ASIDE
        is_update = self._after == BACKWARD and any(x[2].startswith(_OF_UPDATES) for x in stack)
        return NEITHER if is_loss or is_update else OTHER

    def _glance(self, stack: places.Stack, seconds: float) -> None:
        if self.is_device_busy and not self._in_loader:
            self._clock.saw_device(not self.steps.is_evaluating and self.is_device_busy())
        if self._after and not self._is_watched:
            self.see(stack, seconds)
        elif self._in_loader and self.is_device_busy and not self.steps.is_evaluating:
            self._waits[1] += self.is_device_busy()
            self._waits[0] += 1
