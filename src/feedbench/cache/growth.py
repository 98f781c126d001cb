"""Judges from readings whether a cache stopped growing, and when it paid for itself."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from feedbench.timing.significance import is_tie

STABLE, GROWING, NEVER_COMPLETED = "stable", "growing", "never-completed"
_LATE_SHARE_OF_A_FILL = 0.25


class CacheReading(NamedTuple):
    """The state of all a job's caches at one moment. The last three count up from its start."""

    moment: float
    cache_bytes: float  # in its files, or held in memory
    held_bytes: float  # put in by its latest fill, whether or not they have reached a file
    unfinished: float  # how many caches on disk were begun and have no index yet
    memory_bytes: float
    fills: float
    written_bytes: float
    source_bytes_read: float


def verdict(epoch_ends: Sequence[CacheReading], elements_per_sample: float = 1) -> str:
    """Returns STABLE, GROWING or NEVER_COMPLETED, from a reading at the end of each epoch."""
    first, before, last = epoch_ends[0], epoch_ends[-2], epoch_ends[-1]
    written = last.written_bytes - before.written_bytes
    # With only two epochs, the very end of a healthy fill may fall in the second.
    allowed = _LATE_SHARE_OF_A_FILL * first.written_bytes if len(epoch_ends) == 2 else 0
    if written <= allowed:
        if elements_per_sample >= 2:  # a large shuffle buffer has drawn in every epoch already
            return GROWING
        return NEVER_COMPLETED if last.unfinished else STABLE
    restarted = last.fills > first.fills and last.held_bytes < 1.5 * written
    return NEVER_COMPLETED if restarted else GROWING


def payback(
    cached: Sequence[Sequence[float]], uncached: Sequence[Sequence[float]]
) -> tuple[int | None, float]:
    """Returns the epochs until a cache has repaid its filling, and the seconds it saves in each.

    The arguments are each repeat's seconds by epoch. The epochs are None if the saving is within
    the noise.
    """
    runs = np.array(cached), np.array(uncached)
    ahead = np.cumsum(runs[1].mean(axis=0) - runs[0].mean(axis=0))
    saved = float(ahead[-1] - ahead[0]) / (len(ahead) - 1)
    # Processes differ from one another by more than one process's epochs do.
    by_epoch = [each[:, 1:].ravel().tolist() for each in runs]
    by_repeat = [each[:, 1:].mean(axis=1).tolist() for each in runs]
    if saved <= 0 or is_tie(*by_epoch) or is_tie(*by_repeat):
        return None, saved
    if ahead[-1] < 0:
        return len(ahead) + math.ceil(-ahead[-1] / saved), saved
    epochs_behind = max(np.flatnonzero(ahead < 0), default=0) + 1
    return int(epochs_behind) + 1, saved
