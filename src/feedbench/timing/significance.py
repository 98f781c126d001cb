"""Decides whether two sets of repeats differ by more than their noise."""

import math
import statistics
from collections.abc import Sequence

import numpy as np

SMALLEST_REAL = 0.01  # closer than this is a tie however steady the repeats were
_WITHOUT_SPREAD = 0.05  # a single repeat shows no noise, so this much is assumed
_FALSE_ALARMS = 0.05


def is_tie(first: Sequence[float], second: Sequence[float]) -> bool:
    """Returns whether the two means are too close to call either one larger."""
    means = statistics.fmean(first), statistics.fmean(second)
    gap = abs(means[0] - means[1])
    if min(len(first), len(second)) < 2:
        return gap <= _WITHOUT_SPREAD * max(means)
    return gap <= max(SMALLEST_REAL * max(means), noise(first, second))


def noise(first: Sequence[float], second: Sequence[float], comparisons: int = 1) -> float:
    """Returns the gap between the means that chance passes once in 20, over all `comparisons`."""
    sides, freedom = (first, second), len(first) + len(second) - 2
    variance = sum(len(each) * statistics.pvariance(each) for each in sides) / freedom
    error = math.sqrt(sum(variance / len(each) for each in sides))
    return students_t(freedom, _FALSE_ALARMS / comparisons) * error


def students_t(freedom: int, in_both_tails: float) -> float:
    """Returns the value of Student's t that leaves this probability in the two tails together."""
    # With t = sqrt(freedom) * tan(angle), the density is a power of the angle's cosine.
    angles = np.linspace(0, math.pi / 2, 4001)
    within = np.cumsum(np.cos((angles[1:] + angles[:-1]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(
        np.interp(1 - in_both_tails, within / within[-1], angles[1:])
    )
