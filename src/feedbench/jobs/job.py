"""Defines a job, and what its processes share with the parent: a folder with a heartbeat in it."""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any, Protocol, TypeVar

import numpy as np

from feedbench import atomic

Outcome_co = TypeVar("Outcome_co", covariant=True)


class Heartbeat:
    """Shares when a job last made progress, and whether it is timed and must be left alone."""

    def __init__(self, folder: Path) -> None:
        path = folder / "heartbeat"
        mode: Any = "r+" if path.exists() else "w+"
        self._shared = np.asarray(np.memmap(path, np.float64, mode, shape=4))

    def beat(self) -> None:
        self._shared[0] = monotonic()

    def silent_s(self) -> float:
        return monotonic() - float(self._shared[0])

    @property
    def timing(self) -> bool:
        return bool(self._shared[1])

    @timing.setter
    def timing(self, value: bool) -> None:
        self._shared[1] = value

    @property
    def is_in_loader(self) -> bool:
        return bool(self._shared[2])

    @property
    def unsaved_errno(self) -> int:
        """The error number of a failure to store an outcome. Setting it takes no room on disk."""
        return int(self._shared[3])

    @unsaved_errno.setter
    def unsaved_errno(self, value: int) -> None:
        self._shared[3] = value

    def marking_waits(self, steps: Iterator[Any]) -> Iterator[Any]:
        """Yields the steps, and sets `is_in_loader` during the wait for each.

        When all the ranks hang, that tells which one they wait for.
        """
        self._shared[2] = True
        for step in steps:
            self._shared[2] = False
            yield step
            self._shared[2] = True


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
    is_bad_usage: bool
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
