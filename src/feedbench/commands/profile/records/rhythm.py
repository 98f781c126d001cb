"""Whether pauses come at regular intervals."""

import statistics
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

Moments = Sequence[tuple[int, float]]  # the step and the time of each pause


def every_steps(at: Moments, steps_an_epoch: int | None, *, are_long: bool) -> int | None:
    """The period, if the pauses keep one. Short ones may be noise, so more of them must agree."""
    steps = [step for step, _ in at]
    gaps = [after - before for before, after in pairwise(steps)]
    if not gaps:
        return None
    period, times = Counter(gaps).most_common(1)[0]
    if period < 2:
        return None
    # Two are enough if they fall where `step % period == 0` would put them.
    is_round = steps[0] in (period, period + 1)
    needed = 4 if not are_long else 1 if is_round else 2
    if times >= max(needed, 0.6 * len(gaps)):
        return period
    if steps_an_epoch and times >= 2:  # a count that starts again in each epoch
        within = Counter((step - 1) % steps_an_epoch for step in steps)
        if sum(n for n in within.values() if n > 1) >= max(needed + 2, 0.9 * len(steps)):
            return period
    return None


def every_seconds(at: Moments, lasting_s: float) -> float | None:
    pairs = list(pairwise(at))
    if len(pairs) < 3 or any(after[0] - before[0] < 2 for before, after in pairs):
        return None
    gaps = [after[1] - before[1] for before, after in pairs]
    usual = statistics.median(gaps)
    regular = sum(abs(gap - usual) < 0.15 * (usual - lasting_s) for gap in gaps)
    return usual if regular >= 0.8 * len(gaps) else None
