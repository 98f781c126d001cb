"""Runs a command under the probe."""

import os
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from feedbench import probe
from feedbench.commands.profile.launch import proc
from feedbench.commands.profile.launch.folder import Folder
from feedbench.commands.profile.launch.script import Script
from feedbench.commands.profile.launch.signals import Relay
from feedbench.jobs.processes import Watchdog

if TYPE_CHECKING:
    from feedbench.commands.profile.launch.memory_watch import MemoryWatch
    from feedbench.commands.profile.result import ProfileResult

GRACE_S = 10.0  # from a limit to the first signal, for the step in hand and `finally` blocks
BETWEEN_SIGNALS_S = 5.0
_LEFTOVERS_S = 1.0  # workers and trackers follow their parent of their own accord
_CHECK_S = 0.5


@contextmanager
def profiled(
    command: list[str],
    max_seconds: float | None = None,
    max_steps: int | None = None,
    *,
    device_window: bool = True,
) -> Iterator["ProfileResult"]:
    """Gives the result when the command has ended. A late Ctrl-C cannot cut the block short."""
    tree = proc.Tree()
    with Relay(tree.disown) as relay:
        with ExitStack() as stack:
            folder = Folder(max_seconds, max_steps)
            stack.callback(Watchdog((probe.FOLDER, str(folder.path)), [folder.path]).dismiss)
            window = {} if device_window else {probe.NO_WINDOW: "1"}
            script = Script(command, {**os.environ, **folder.variables, **window}, tree)
            relay.launched()
            from feedbench.commands.profile.launch.memory_watch import (
                MemoryWatch,  # the script comes first
            )

            watch = MemoryWatch(tree.members)
            status = _follow(script, relay, folder, watch)
            if status is None:
                _end(script, relay, signal.SIGINT, signal.SIGTERM)
            ended = time.monotonic()
            if status is not None and (folder.stopped_by() or relay.was_terminated):
                _await_all(script, relay, _LEFTOVERS_S)
                _end(script, relay, signal.SIGTERM)
            stopped_by = "max-seconds" if status is None else None  # unless a process says another
            result = folder.result(ended, watch, command, status or 0, stopped_by)
        yield result


def _follow(script: Script, relay: Relay, folder: Folder, watch: "MemoryWatch") -> int | None:
    """The script's status, or None if it is still running well after a limit."""
    reached, stopped = folder.deadline, False
    while (status := script.status()) is None:
        if not stopped and folder.stopped_by():
            reached, stopped = time.monotonic(), True
        if reached is not None and time.monotonic() >= reached + GRACE_S:
            break
        relay.wait(min(watch.look(), _CHECK_S), script.pid)
    return status


def _end(script: Script, relay: Relay, *gently: int) -> None:
    for number in gently:
        script.signal_all(number)
        _await_all(script, relay, BETWEEN_SIGNALS_S)
    for _ in range(10):  # one may have forked meanwhile
        script.signal_all(signal.SIGKILL)
        _await_all(script, relay, _CHECK_S)


def _await_all(script: Script, relay: Relay, seconds: float) -> None:
    until = time.monotonic() + seconds
    while script.living() and time.monotonic() < until:
        relay.wait(0.05, script.pid)
