"""Runs a framework's profiler once, over a few steps, to see how long the device is idle."""

from __future__ import annotations

import os
import threading
import time
from typing import Any, Callable

from . import NO_WINDOW, handlers
from .clock import BATCH
from .facts import WINDOW, WindowFacts
from .hook import Hook
from .loader import Loader
from .recorder import Recorder

LOADER_MARK = "feedbench.loader"  # as the trace reader knows it

# Each phase ends at so many steps or seconds, and takes at least `FEWEST` steps. Queues of batches
# fill while the profiler is set up, and would hide a slow loader unless they settled again.
WARM_UP, SETTLING, RECORDING = (10, 2.0), (30, 2.0), (21, 2.0)
FEWEST = 3
_LONGEST_REST = 100  # steps

_TOO_SHORT = "the run ended before enough training steps could be profiled"
_OWN_PROFILER = "the script runs a profiler of its own"


class WindowProfiler:
    """A framework's profiler, as a Window uses it."""

    takes_any_gpu = False  # even if it only loads data, so another framework's CUDA says more

    def uses_cuda(self) -> bool:
        """Tells whether the script uses CUDA, without initialising it."""
        raise NotImplementedError

    def unknown(self) -> str | None:
        """Returns why the script may be using CUDA although `uses_cuda` denies it."""
        return None

    def prepare(self) -> None:
        raise NotImplementedError

    def start(self, folder: str) -> None:
        raise NotImplementedError

    def stop(self, keep: bool, detach: bool) -> None:
        """Stops once prepared, even if it raises, and leaves the trace in the folder if asked to
        `keep` it. It may `detach` from the driver only if ordinary work on the device follows.
        """
        raise NotImplementedError

    def mark(self, what: int | Loader) -> Any:
        """Returns a context manager that marks a step by its number, or a call to a loader."""
        raise NotImplementedError


def offer(recorder: Recorder, hook: Hook, profiler: WindowProfiler) -> Window:
    """Gives the process's one Window another profiler. It runs one that it finds on CUDA."""
    window: Window = recorder.shared.get(Window) or Window(recorder, hook)
    window.profilers.append(profiler)
    window.profilers.sort(key=lambda each: each.takes_any_gpu)
    return window


class Window:
    """Warms up, lets the queues settle, and records a few steps under a profiler."""

    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self.profilers: list[WindowProfiler] = []
        self._recorder, self._hook = recorder, hook
        self._pid = os.getpid()
        self._running: WindowProfiler | None = None
        self._own_call = self._tried_before = self._is_exiting = False
        self._ruled_out: str | None = None
        self._loader: Loader | None = None
        self._phase: tuple[tuple[int, float], Callable[[], None]] = WARM_UP, self._prepare
        self._count, self._since = 0, 0.0  # of the phase
        self._rested = False  # after which any loader may be the one that trains
        self._step_mark: Any = None
        self._loader_mark: Any = None
        # Of the whole steps after the first, whose work on the device may be only partly recorded.
        self._marks = self._steps = 0
        self._began = self._ended = self._wait_s = 0.0
        self._open_wait_s = 0.0
        self._slowed: list[list[float]] = []
        self._result: WindowFacts | None = None
        self._enlist()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)

    @property
    def _folder(self) -> str:
        return os.path.join(self._recorder.folder, f"window-{self._pid}")

    def _enlist(self) -> None:
        self._recorder.window = self._recorder.shared[Window] = self
        self._recorder.add_section(WINDOW, self.record)

    def _forked(self) -> None:
        self._recorder.shared.pop(Window, None)
        if self._hook.on and self._loader is None:  # the child may be the one that trains
            self._pid = os.getpid()
            self._enlist()

    def before(self, loader: Loader) -> None:
        if self._running:
            self._guarded(self._before, loader)

    def after(self, loader: Loader, outcome: str, waited: float, steps: int) -> None:
        if loader.trained:
            self._guarded(self._after, loader, outcome, waited, steps)

    def close(self, is_exiting: bool) -> None:
        self._is_exiting = is_exiting
        if self._running:
            self._guarded(self._finish, _TOO_SHORT)

    def give_way(self, *_: Any, **__: Any) -> None:
        """Rules the window out as the script starts a profiler, since two cannot run at once."""
        self.rule_out(_OWN_PROFILER)

    def rule_out(self, reason: str) -> None:
        """Ends the window before the script does what is not safe under the profiler."""
        if not self._own_call and os.getpid() == self._pid:
            self._ruled_out = reason
            if self._running and threading.current_thread() is threading.main_thread():
                self._guarded(self._finish, reason)

    def record(self) -> WindowFacts:
        return {**self._outcome(), "on_cuda": any(each.uses_cuda() for each in self.profilers)}

    def _outcome(self) -> WindowFacts:
        if self._result:
            return self._result
        if self._running:
            return {"skipped": "the script was killed while its steps were being profiled"}
        return {"skipped": self._obstacle() or _TOO_SHORT}

    def _guarded(self, function: Callable[..., None], *args: Any) -> None:
        try:
            self._hook.call(function, *args)
        finally:
            if not self._hook.on:  # a profiler that stayed on would grow without bound
                with handlers.suppress(Exception):
                    self._finish("the profiler failed")

    def _obstacle(self) -> str | None:
        if not any(each.uses_cuda() for each in self.profilers):
            unknown = (each.unknown() for each in self.profilers)
            return next(filter(None, unknown), "the script used no CUDA device")
        if os.getenv(NO_WINDOW):
            return f"--no-device-window or {NO_WINDOW} turned that off"
        if self._ruled_out:
            return self._ruled_out
        if self._recorder.sampler.training_thread != threading.main_thread().ident:
            return "the script trains outside its main thread"  # which could not stop it at exit
        return None

    def _before(self, loader: Loader) -> None:
        if self._ruled_out:
            self._finish(self._ruled_out)
        elif self._step_mark is None:
            return
        elif loader.trained:
            self._loader_mark = self._open(loader)
        elif self._marks >= FEWEST:  # validation is no part of a training step
            self._finish(_TOO_SHORT)
        elif self._tried_before:
            self._finish("other loaders came between the training steps that were profiled")
        else:
            self._aside(self._stop, False)
            self._phase, self._count = (WARM_UP, self._prepare), 0
            self._tried_before = True

    def _after(self, loader: Loader, outcome: str, waited: float, steps: int) -> None:
        if self._loader_mark is not None:
            self._loader_mark.__exit__(None, None, None)
            self._loader_mark = None
        self._open_wait_s += waited
        if self._loader is None or self._rested or loader.trained > self._loader.trained + 1:
            self._loader, self._rested = loader, False
        if outcome != BATCH or loader is not self._loader:
            return
        now = time.monotonic()
        if self._step_mark is not None:
            self._next_step(now, steps)
        elif not self._count and not self._running:
            self._since = now
        self._count += 1
        (most, seconds), following = self._phase
        if self._count >= most or (self._count > FEWEST and now - self._since >= seconds):
            self._count = 0
            following()
            self._since = time.monotonic()

    def _next_step(self, now: float, steps: int) -> None:
        # A step runs from one batch's arrival to the next, so it holds that one's wait.
        self._step_mark.__exit__(None, None, None)
        self._step_mark = self._open(self._count + 1)
        if self._count:
            self._marks, self._ended = self._count, now
            self._steps += steps
            self._wait_s += self._open_wait_s
        else:
            self._began = now
        self._open_wait_s = 0.0

    def _open(self, what: int | Loader) -> Any:
        mark = self._running.mark(what) if self._running else None
        if mark is not None:
            mark.__enter__()
        return mark

    def _prepare(self) -> None:
        if self._obstacle():  # it looks again ever more rarely: a script may move to CUDA
            steps = self._loader.trained if self._loader else 0
            self._recorder.window_rests, self._rested = min(steps, _LONGEST_REST), True
            return
        profiler = next(each for each in self.profilers if each.uses_cuda())
        self._aside(profiler.prepare)
        self._running, self._phase = profiler, (SETTLING, self._start)
        self._add_to_slowed(-1)

    def _add_to_slowed(self, sign: int) -> None:
        totals = self._recorder.clock.totals()
        self._slowed += [[0, 0.0] for _ in totals[len(self._slowed) :]]
        for slowed, (steps, seconds) in zip(self._slowed, totals):
            slowed[0] += sign * steps
            slowed[1] += sign * seconds

    def _start(self) -> None:
        assert self._running
        self._aside(self._running.start, self._folder)
        self._marks, self._steps, self._wait_s = 0, 0, 0.0
        self._step_mark = self._open(0)
        self._phase = RECORDING, lambda: self._finish(_TOO_SHORT)

    def _finish(self, or_else: str) -> None:
        self._recorder.window = None
        self._result = {"skipped": or_else}
        if not self._running:
            return
        if self._marks < FEWEST or self._ruled_out or not self._hook.on:
            self._aside(self._stop, False)
            return
        self._result = {"skipped": "the profiler failed"}
        self._aside(self._stop, True)
        self._result = {
            "folder": self._folder,
            "marks": self._marks,
            "steps": self._steps,
            "seconds": self._ended - self._began,
            "wait_s": self._wait_s,
            "slowed": self._slowed,
        }

    def _stop(self, keep: bool) -> None:
        profiler, self._running = self._running, None
        marks = self._loader_mark, self._step_mark
        self._loader_mark = self._step_mark = None
        assert profiler
        try:
            self._add_to_slowed(1)
            for mark in marks:
                if mark is not None:
                    mark.__exit__(None, None, None)
        finally:
            profiler.stop(keep, not (self._ruled_out or self._is_exiting))

    def _aside(self, function: Callable[..., None], *args: Any) -> None:
        """Calls `function` on the probe's own time, which is no wait or pause of the script's."""
        began, self._own_call = time.monotonic(), True
        try:
            function(*args)
        finally:
            self._own_call = False
            self._recorder.clock.set_aside(time.monotonic() - began)
