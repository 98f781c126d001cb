"""Clears up after a run whose own process was killed.

The janitor is a shell that waits on a pipe and does nothing else. If the pipe closes without a
word, the run has died, and the shell becomes a Python that ends its processes and removes its
files.
"""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from feedbench import home
from feedbench.jobs import processes

_GRACE_S = 2.0  # longer than a fork server gives its own job
# Nothing in its command line says feedbench, so `pkill -f feedbench` spares it.
_WAIT = 'read word || exec "$JANITOR_PYTHON" -c "$JANITOR_PROGRAM"'
_PROGRAM = """
import json, os, sys
sys.path[:], orders = json.loads(os.environ["JANITOR_ORDERS"])
from feedbench.jobs.cleanup import sweep
sweep(*orders)
"""


class Janitor:
    def __init__(
        self, mark: processes.Mark, folders: Sequence[Path], scratch_parents: Sequence[Path] = ()
    ) -> None:
        """`scratch_parents` are where the marked processes may have scratch folders."""
        self._folders, self._scratch_parents = folders, scratch_parents
        orders = {
            "JANITOR_PYTHON": sys.executable,
            "JANITOR_PROGRAM": _PROGRAM,
            "JANITOR_ORDERS": json.dumps([sys.path, [mark, folders, scratch_parents]], default=str),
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


def sweep(mark: processes.Mark, folders: list[str], scratch_parents: list[str]) -> None:
    processes.end(lambda: processes.marked(mark), _GRACE_S)
    _remove([*map(Path, folders)], [*map(Path, scratch_parents)])


def _remove(folders: Sequence[Path], scratch_parents: Sequence[Path]) -> None:
    for folder in folders:
        home.remove(folder)
    for parent in scratch_parents:
        home.remove_orphaned_scratch(parent)
