"""The part of feedbench that runs inside a user's process.

That process may have another Python, from 3.8 on, and no feedbench. So this package uses only the
standard library and what the script has imported itself, and its own imports are relative.

A *hook* watches calls into one framework. It tells the process's *recorder* about *loaders*, which
give batches in *passes*. The recorder keeps totals, and saves them in a folder as a *record*.
"""

from __future__ import annotations

import os
from importlib import import_module

from .imports import Attachment, ImportWatch

FOLDER = "FEEDBENCH_PROFILE_FOLDER"
MAX_STEPS = "FEEDBENCH_PROFILE_MAX_STEPS"
DEADLINE = "FEEDBENCH_PROFILE_DEADLINE"  # on time.monotonic's clock
NO_WINDOW = "FEEDBENCH_PROFILE_NO_WINDOW"
SAVE_EVERY = "FEEDBENCH_PROFILE_SAVE_EVERY"  # seconds, at most
TURNS = "FEEDBENCH_TUNE_FOLDER"  # which is set in place of those by `tune`
BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")
ATTACHED = "attached"  # a file in the folder, which any Python that loads the probe leaves
# Files in the folder: that steps are counted towards their limit, and that so many only evaluated.
COUNTING, ONLY_EVALUATING = "counting", "only-evaluating"
STOPPED = "stopped"  # a link in the folder, to the name of the first limit that was reached


class Stop(SystemExit):
    """Ends a run at its limit. `finally` blocks run, and `except Exception` lets it by."""


def attach() -> Attachment:
    """Starts to record this process, as the environment variables above say."""
    steps, deadline = os.environ.get(MAX_STEPS), os.environ.get(DEADLINE)
    folder = _attached_to(FOLDER)
    return Attachment(folder, int(steps) if steps else None, float(deadline) if deadline else None)


def take_turns() -> None:
    """Lets `tune` feed this process's training loop. None of profile's hooks run."""
    folder = _attached_to(TURNS)
    ImportWatch(["torch"], lambda _: import_module(".turns.session", __name__).install(folder))


def _attached_to(variable: str) -> str:
    folder = os.environ[variable]
    os.close(os.open(os.path.join(folder, ATTACHED), os.O_CREAT | os.O_WRONLY, 0o600))
    return folder
