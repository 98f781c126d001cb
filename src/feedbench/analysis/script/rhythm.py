"""Whether pauses come at regular intervals."""

import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise


def every_steps(at: Sequence[tuple[int, float]], steps_an_epoch: int | None = None) -> int | None:
    """The period, if the pauses keep one. A count that starts again each epoch keeps one too."""
    gaps = [after[0] - before[0] for before, after in pairwise(at)]
    if len(gaps) < 2:
        return None
    period, times = Counter(gaps).most_common(1)[0]
    if period > 1 and times >= max(2, 0.6 * len(gaps)):
        return period
    if steps_an_epoch and period > 1 and times >= 2:
        within = [(batch - 1) % steps_an_epoch % period for batch, _ in at]
        if Counter(within).most_common(1)[0][1] >= max(4, 0.8 * len(at)):
            return period
    return None


def every_seconds(at: Sequence[tuple[int, float]]) -> float | None:
    pairs = list(pairwise(at))
    if len(pairs) < 3 or any(after[0] - before[0] < 2 for before, after in pairs):
        return None
    gaps = [after[1] - before[1] for before, after in pairs]
    usual = statistics.median(gaps)
    return (
        usual if sum(abs(gap - usual) < 0.15 * usual for gap in gaps) >= 0.8 * len(gaps) else None
    )
