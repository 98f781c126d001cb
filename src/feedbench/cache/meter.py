"""A Meter says what one cache holds and what has gone into it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

Files = Callable[[], tuple[int, bool]]  # the bytes on disk, and whether they are complete
_RISING_FROM, _BEYOND_CHANCE = 1.25, 5


class Counts(NamedTuple):
    """What has entered a cache. The first four fields are sums over its latest fill."""

    elements: float = 0
    bytes: float = 0
    squared_bytes: float = 0
    bytes_times_place: float = 0
    fills: float = 0
    written_bytes: float = 0


@dataclass(eq=False)
class Meter:
    files: Files | None  # None for a cache in memory
    counter: Any = None  # a tf.Variable of Counts
    tally: Counts = field(default_factory=Counts)  # in its place, where Python fills the cache

    @property
    def counts(self) -> Counts:
        return self.tally if self.counter is None else Counts(*self.counter.numpy().tolist())

    @property
    def bytes(self) -> int:
        return self.files()[0] if self.files else int(self.counts.bytes)

    def rise(self) -> tuple[float, float] | None:
        """Returns the mean bytes of an element in each half of the fill, if the size rose."""
        counts = self.counts
        if (n := counts.elements) < 2:
            return None
        mean, place_variance = counts.bytes / n, (n * n - 1) / 12
        slope = (counts.bytes_times_place / n - mean * (n - 1) / 2) / place_variance
        error = math.sqrt(max(0, counts.squared_bytes / n - mean**2) / place_variance / n)
        early, late = max(0, mean - slope * n / 4), mean + slope * n / 4
        rising = slope > _BEYOND_CHANCE * error and late >= _RISING_FROM * early
        return (early, late) if rising else None
