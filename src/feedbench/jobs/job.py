"""Defines a job, and what its processes share with the parent: a folder with a heartbeat in it."""

import ctypes
import mmap
import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Protocol, Self, TypeVar

from feedbench import atomic
from feedbench.errors import FeedbenchError

Outcome_co = TypeVar("Outcome_co", covariant=True)


class Unsupported(FeedbenchError):
    """A job cannot run here, through no fault. The Runner raises it again in the parent."""


class Heartbeat(ctypes.Structure):
    """What a job tells the parent while it runs, through a file that both have mapped."""

    _fields_ = (
        ("_last_beat", ctypes.c_double),
        ("timing", ctypes.c_bool),  # whether it is being timed, and must be left alone
        ("is_in_loader", ctypes.c_bool),
        ("_activity", ctypes.c_char * 64),
        ("unsaved_errno", ctypes.c_int),  # why an outcome is missing. This takes no room on disk.
    )

    @classmethod
    def of(cls, folder: Path) -> Self:
        """Returns the heartbeat in a job's folder. The first call makes it."""
        if not (path := folder / "heartbeat").exists():
            path.write_bytes(bytes(ctypes.sizeof(cls)))
        with path.open("r+b") as file:
            return cls.from_buffer(mmap.mmap(file.fileno(), 0))

    def beat(self) -> None:
        self._last_beat = monotonic()

    def tell(self, activity: str) -> None:
        """Beats, and says what slow thing the job is doing, for the progress to show."""
        self._activity = activity.encode()
        self.beat()

    def take_activity(self) -> str:
        """Returns what the job has told since the last call, if anything."""
        told, self._activity = self._activity, b""
        return str(told.decode())

    def silent_s(self) -> float:
        return monotonic() - self._last_beat

    def marking_waits(self, steps: Iterator[Any]) -> Iterator[Any]:
        """Yields the steps, and sets `is_in_loader` during the wait for each.

        When all the ranks hang, that tells which one they wait for.
        """
        self.is_in_loader = True
        for step in steps:
            self.is_in_loader = False
            yield step
            self.is_in_loader = True


@dataclass(frozen=True)
class Context:
    """What the Runner gives each of a job's processes."""

    folder: Path
    process: int  # which of the job's processes this is
    heartbeat: Heartbeat


class Job(Protocol[Outcome_co]):
    """Work for child processes. It is pickled, and so is what `run` returns in each of them."""

    def run(self, context: Context) -> Outcome_co: ...


@dataclass(frozen=True)
class Raised:
    """The error that a job's process leaves in place of its outcome."""

    cause: str
    kind: type[FeedbenchError] | None  # for the parent to raise, unless the job simply failed
    moment: float


def job_file(folder: Path) -> Path:
    return folder / "job.pickle"


def outcome_file(folder: Path, process: int) -> Path:
    return folder / f"outcome-{process}.pickle"


def store(value: object, path: Path) -> Path:
    """Pickles a value into a run's private folder, which holds only what feedbench wrote."""
    with atomic.replacing(path) as file:
        pickle.dump(value, file, pickle.HIGHEST_PROTOCOL)
    return path


def fetch(path: Path) -> Any:
    with path.open("rb") as file:
        return pickle.load(file)
