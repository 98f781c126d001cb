"""Defines what every lowering on the host provides."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from feedbench.data.source import Array
from feedbench.workloads.workload import Workload

Samples = Sequence[Array] | Array


class BatchPart(NamedTuple):
    """A BatchPart is some of a batch's samples, and where they are to be written."""

    ids: Array
    x: Array
    y: Array
    draws: Sequence[Mapping[str, int]]


class Lowering(ABC):
    """A Lowering carries out a recipe in two halves: what a cache can keep, and what follows.

    It does its work in calls that release the GIL, so threads can share a batch.
    """

    def __init__(self, work: Workload) -> None:
        self.work = work

    @abstractmethod
    def at_once(self, ids: Array, *, prepared: bool) -> int:
        """Returns how many of a batch's samples make a task, by whether they are prepared yet."""

    @abstractmethod
    def prepared(self, ids: Array) -> Samples:
        """Returns the samples as a cache keeps them."""

    @abstractmethod
    def finish(self, part: BatchPart, samples: Samples) -> None:
        """Writes prepared samples into the batch, and leaves them as they are."""

    def load(self, part: BatchPart) -> None:
        self.finish(part, self.prepared(part.ids))

    def load_the_rest(self, part: BatchPart, samples: Sequence[Array | None]) -> None:
        """Writes samples into the batch, and first prepares those that are None."""
        self.finish(part, completed(samples, self.prepared(part.ids[absent_in(samples)])))


def absent_in(samples: Sequence[Array | None]) -> list[int]:
    return [place for place, sample in enumerate(samples) if sample is None]


def completed(samples: Sequence[Array | None], absent: Samples) -> list[Array]:
    made = iter(absent)
    return [next(made) if sample is None else sample for sample in samples]
