"""Finds and ends the processes that a run has started, even if the run itself was killed."""

import ctypes
import json
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep

import psutil

from feedbench import home
from feedbench.home import is_alive

_SWEEP_GRACE_S = 2.0  # longer than a fork server gives its own job
# Nothing in its command line says feedbench, so `pkill -f feedbench` spares it.
_WAIT = 'read word || exec "$WATCHDOG_PYTHON" -c "$WATCHDOG_PROGRAM"'
_PROGRAM = f"""
import json, os, sys
sys.path[:], orders = json.loads(os.environ["WATCHDOG_ORDERS"])
from {__name__} import sweep
sweep(*orders)
"""
SHARED_MEMORY = Path("/dev/shm")
Mark = tuple[str, str]  # a variable that all of them inherit, and how its value begins
_SIGNAL_AT_PARENTS_DEATH, _ADOPT_ORPHANS = 1, 36  # options of prctl
_UNKILLABLE_S = 5  # a process that waits for a dead network disk outlasts SIGKILL
_prctl = getattr(ctypes.CDLL(None), "prctl", None) if sys.platform == "linux" else None


def adopt_orphans() -> None:
    """Keeps orphans as this process's descendants. Only Linux can do that."""
    if _prctl:
        _prctl(_ADOPT_ORPHANS, 1, 0, 0, 0)


def die_with_parent() -> None:
    """Has this process killed when its parent ends. Only Linux can do that."""
    if _prctl:
        _prctl(_SIGNAL_AT_PARENTS_DEATH, int(signal.SIGKILL), 0, 0, 0)


def marked(mark: Mark) -> list[psutil.Process]:
    """Returns the processes with the mark, and their descendants, which may have dropped it."""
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


class Watchdog:
    """Clears up after a run whose own process was killed.

    It is a shell that waits on a pipe and does nothing else. If the pipe closes without a word, the
    run has died, and the shell becomes a Python that ends its processes and removes its files.
    """

    def __init__(
        self, mark: Mark, folders: Sequence[Path], scratch_parents: Sequence[Path] = ()
    ) -> None:
        # `scratch_parents` are where the marked processes may have scratch folders.
        self._folders, self._scratch_parents = folders, scratch_parents
        orders = {
            "WATCHDOG_PYTHON": sys.executable,
            "WATCHDOG_PROGRAM": _PROGRAM,
            "WATCHDOG_ORDERS": json.dumps(
                [sys.path, [mark, folders, scratch_parents]], default=str
            ),
        }
        self._shell: subprocess.Popen[bytes] | None = None
        with suppress(OSError):  # an image with no shell does without
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _WAIT],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                env=os.environ | orders,
                start_new_session=True,  # so that it outlives a signal to the whole group
            )

    def dismiss(self) -> None:
        """Removes the files, and leaves any processes alone."""
        _remove(self._folders, self._scratch_parents)
        if self._shell:
            self._shell.communicate(b"done\n")


def sweep(mark: Mark, folders: list[str], scratch_parents: list[str]) -> None:
    """Ends a dead run's processes and removes its folders. Only a Watchdog calls it."""
    end(lambda: marked(mark), _SWEEP_GRACE_S)
    _remove([*map(Path, folders)], [*map(Path, scratch_parents)])


def _remove(folders: Sequence[Path], scratch_parents: Sequence[Path]) -> None:
    for folder in folders:
        home.remove(folder)
    for parent in scratch_parents:
        home.remove_orphaned_scratch(parent)
