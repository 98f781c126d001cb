"""Whether two sets of repeats differ by more than their noise."""

import math
import statistics
from collections.abc import Sequence

_SMALLEST_REAL = 0.01  # closer than this is a tie however steady the repeats were
_WITHOUT_SPREAD = 0.05  # a single repeat shows no noise, so this much is assumed
# Student's t, two-sided at 95%, for 1 to 10 degrees of freedom.
_T95 = (12.71, 4.30, 3.18, 2.78, 2.57, 2.45, 2.36, 2.31, 2.26, 2.23)


def is_tie(first: Sequence[float], second: Sequence[float]) -> bool:
    means = statistics.fmean(first), statistics.fmean(second)
    gap = abs(means[0] - means[1])
    if min(len(first), len(second)) < 2:
        return gap <= _WITHOUT_SPREAD * max(means)
    error = math.sqrt(sum(statistics.variance(each) / len(each) for each in (first, second)))
    freedom = min(len(first) + len(second) - 2, len(_T95))
    return gap <= max(_SMALLEST_REAL * max(means), _T95[freedom - 1] * error)
