"""A CommandRun is one use of a command that measures, with a log and a result in the home."""

import tempfile
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Generic, TypeVar

from feedbench import home
from feedbench.errors import FeedbenchError
from feedbench.jobs import interrupts
from feedbench.jobs.runner import Progress, no_progress
from feedbench.report import masking
from feedbench.report.result import BaseResult

ResultT = TypeVar("ResultT", bound=BaseResult)


class RunStopped(FeedbenchError):
    """The system stopped a run, as when the disk is full. What was finished can be reported."""


class CommandRun(ABC, Generic[ResultT]):
    """The base of each command's run. However it ends, its result so far is saved."""

    heading = ""  # shown above its progress
    notices: Sequence[str] = ()  # what a user must know before it starts

    def __init__(self, began: float) -> None:
        # `began` is the reading of the monotonic clock from which the budget counts.
        now = datetime.now(UTC)
        self.began, self.created = began, now.isoformat(timespec="seconds")
        self.log = new_log(f"{now:%Y%m%d-%H%M%S}-")
        self.saved = self.log.with_name("result.json")

    @abstractmethod
    def _measure(self, progress: Progress) -> None:
        """Opens a Runner and runs the command's jobs on it."""

    @abstractmethod
    def result(self) -> ResultT:
        """Returns a result of all that has been measured so far."""

    @abstractmethod
    def has_failed(self, result: ResultT) -> bool:
        """Returns whether the result calls for exit status 1."""

    def run(self, progress: Progress = no_progress) -> ResultT:
        """Measures, saves the result and returns it."""
        try:
            try:
                self._measure(progress)
            finally:
                with interrupts.put_off(), suppress(FeedbenchError):
                    last = self.result()
                    mask_log(self.log, masking.secrets_of(last))
                    last.save(self.saved)
        except KeyboardInterrupt as interrupt:
            interrupt.add_note(f"The finished rows are in {self.saved}.")
            raise
        except OSError as error:
            cause = str(error)
            if error.errno in home.NO_ROOM:
                cause = (
                    f"{error.strerror} in {home.root()}. Free some space, or set FEEDBENCH_HOME to "
                    "a folder with room"
                )
            rows = f" Any finished rows are in {self.saved}." if self.saved.exists() else ""
            raise RunStopped(f"The run stopped: {cause}.{rows}") from error
        return self.result()

    def save(self) -> None:
        """Saves the result so far beside the log, if it can."""
        # This copy is a safety net, so a full disk that costs it must not cost the table as well.
        with interrupts.put_off(), suppress(FeedbenchError):
            self.result().save(self.saved)


def new_log(prefix: str) -> Path:
    """Makes a folder for a run in feedbench's home, and returns the empty log in it."""
    runs = home.folder("runs")
    try:
        log = Path(tempfile.mkdtemp(prefix=prefix, dir=runs)) / "log.txt"
        log.touch()
    except OSError as error:
        raise home.unwritable(runs, error, "Set FEEDBENCH_HOME to") from error
    return log


def mask_log(log: Path, known: Collection[str]) -> None:
    """Hides the secrets in a log. Jobs write straight to it, and tracebacks may quote settings."""
    with interrupts.put_off(), suppress(OSError):
        text = log.read_bytes().decode(errors="surrogateescape")
        if (masked := masking.of_text(text, known)) != text:
            log.write_bytes(masked.encode(errors="surrogateescape"))
