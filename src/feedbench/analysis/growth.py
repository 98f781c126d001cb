"""What a cache did over the epochs, from readings alone."""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from feedbench.analysis.ties import is_tie

STABLE, GROWING, NEVER_COMPLETED = "stable", "growing", "never-completed"
_LATE_SHARE_OF_A_FILL = 0.25


class Reading(NamedTuple):
    """Of all a job's caches at one moment. The last three count up from the job's start."""

    moment: float
    cache_bytes: float  # in its files, or held in memory
    held_bytes: float  # put in by its latest fill, whether or not they have reached a file
    unfinished: float  # how many caches on disk were begun and have no index yet
    memory_bytes: float
    fills: float
    written_bytes: float
    source_bytes_read: float


def verdict(epoch_ends: Sequence[Reading], elements_per_sample: float = 1) -> str:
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
    """From each repeat's seconds by epoch: the epochs after which the cache has saved what filling
    it cost, or None if it saves nothing beyond the noise; and the seconds saved in an epoch.
    """
    later = [[seconds for repeat in runs for seconds in repeat[1:]] for runs in (cached, uncached)]
    first = [statistics.fmean(repeat[0] for repeat in runs) for runs in (cached, uncached)]
    saved = statistics.fmean(later[1]) - statistics.fmean(later[0])
    if saved <= 0 or is_tie(*later):
        return None, saved
    return 1 + max(1, math.ceil((first[0] - first[1]) / saved)), saved
