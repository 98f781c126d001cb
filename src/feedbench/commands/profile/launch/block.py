"""Runs a block of code under the probe."""

import os
import threading
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from feedbench import home, probe
from feedbench.commands.profile.launch import proc
from feedbench.commands.profile.launch.folder import Folder
from feedbench.commands.profile.launch.memory_watch import MemoryWatch
from feedbench.commands.profile.result import ProfileResult
from feedbench.errors import FeedbenchError, require_count, require_duration
from feedbench.probe.threads import Unlisted


class profile:
    """Diagnoses the training loop in a `with` block, as `feedbench profile` does a script's.

        with fb.profile(max_steps=200) as run:
            train()
        print(run)

    At a limit the block ends at its next call to a loader, and the code after it runs.
    """

    def __init__(self, *, max_seconds: float | None = None, max_steps: int | None = None) -> None:
        if max_seconds is not None:
            require_duration("max_seconds", max_seconds)
        if max_steps is not None:
            require_count("max_steps", max_steps)
        self._limits = max_seconds, max_steps
        self._result: ProfileResult | None = None

    @property
    def result(self) -> ProfileResult:
        if self._result is None:
            raise FeedbenchError(
                "There is no result yet. Read it after the `with` block has ended."
            )
        return self._result

    def __repr__(self) -> str:
        return "<feedbench profile: no result yet>" if self._result is None else str(self._result)

    def __enter__(self) -> "profile":
        if (outer := os.getenv(probe.FOLDER)) and Path(outer).is_dir():
            raise FeedbenchError(
                "This code is being profiled already, by `feedbench profile` or another "
                "fb.profile(). Use only one of them."
            )
        self._result, self._pid = None, os.getpid()
        with ExitStack() as failing:
            self._folder = Folder(*self._limits)
            failing.callback(home.remove, self._folder.path)
            self._undo = undo = failing.enter_context(ExitStack())
            for name, value in self._folder.variables.items():  # for workers that are spawned
                undo.callback(_restore, name, value, os.getenv(name))
                os.environ[name] = value
            self._watch = _watch_memory(undo)
            undo.callback(self._note_end)  # before the wait for a last reading of memory
            undo.callback(probe.attach().detach)
            failing.pop_all()
        return self

    def __exit__(self, _: Any, error: BaseException | None, __: Any) -> bool:
        if os.getpid() != self._pid:  # a forked child leaves the block too, and owns none of this
            return False
        try:
            self._undo.close()
            self._result = self._folder.result(self._ended, self._watch)
        finally:
            home.remove(self._folder.path)
        return isinstance(error, probe.Stop)

    def _note_end(self) -> None:
        self._ended = time.monotonic()


def _restore(name: str, ours: str, earlier: str | None) -> None:
    value = os.environ.get(name)
    if value != ours:  # the block has set it itself, perhaps around ours
        parts = (value or "").split(os.pathsep)
        earlier = value and os.pathsep.join(part for part in parts if part != probe.BOOT)
    if earlier is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = earlier


def _watch_memory(undo: ExitStack) -> MemoryWatch:
    tree, ended = proc.Tree(), threading.Event()
    watch = MemoryWatch(lambda: [os.getpid(), *tree.members()])

    def run() -> None:
        while not ended.wait(watch.look()):
            pass

    thread = Unlisted(run)
    thread.start()
    undo.callback(thread.join)
    undo.callback(ended.set)
    return watch
