"""Finds and ends processes that a run has started, with the shared memory that they held."""

import ctypes
import os
import signal
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

import psutil

from feedbench.home import is_alive

SHARED_MEMORY = Path("/dev/shm")
Mark = tuple[str, str]  # a variable that all of them inherit, and how its value begins

_SIGNAL_AT_PARENTS_DEATH, _ADOPT_ORPHANS = 1, 36  # options of prctl
_UNKILLABLE_S = 5  # a process that waits for a dead network disk outlasts SIGKILL
_prctl = getattr(ctypes.CDLL(None), "prctl", None) if sys.platform == "linux" else None


def adopt_orphans() -> None:
    """So that they stay this process's descendants. Only Linux can."""
    if _prctl:
        _prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)


def die_with_parent() -> None:
    if _prctl:
        _prctl(_SIGNAL_AT_PARENTS_DEATH, int(signal.SIGKILL), 0, 0, 0)


def marked(mark: Mark) -> list[psutil.Process]:
    """With their descendants, who may have been given another environment."""
    (name, start), found = mark, set[psutil.Process]()
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process not in found and process.environ().get(name, "").startswith(start):
                found.update([process, *process.children(recursive=True)])
    return list(found)


def end(
    find: Callable[[], Iterable[psutil.Process]], grace_s: float, dead: Iterable[int] = ()
) -> None:
    """Ends all that `find` gives, until it gives none. `dead` are any that have ended already."""
    seen, began = set[psutil.Process](), monotonic()
    while monotonic() - began < grace_s + _UNKILLABLE_S:
        seen.update(find())
        if not (left := [process for process in seen if is_alive(process.pid)]):
            break
        # Python's resource tracker outlives SIGTERM just long enough to free shared memory.
        number = signal.SIGTERM if monotonic() - began < grace_s else signal.SIGKILL
        for process in left:
            with suppress(psutil.Error):
                process.send_signal(number)
        sleep(0.01)
    # PyTorch names its segments by process, and a killed one may not have unlinked them.
    for pid in {*dead, *(process.pid for process in seen)}:
        for segment in SHARED_MEMORY.glob(f"torch_{pid}_*"):
            with suppress(OSError):
                segment.unlink()


def reap() -> None:
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
