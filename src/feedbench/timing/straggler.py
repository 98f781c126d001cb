"""Finds the replicas whose loaders hold up the rest.

Waiting alone does not show it. When all loaders are equally slow, the one that is a little behind
takes the whole wait, and speeding it up would gain nothing. So a straggler must also be slow when
every loader runs flat out.
"""

from dataclasses import dataclass

import numpy as np

from feedbench.timing.timeline import Array

_TIMES_SLOWER = 1.25
_TIMES_SLOWER_IF_CROWDED = 2.25  # the scheduler alone may give one loader twice another's CPU
_SMALLEST_HARM = 0.05


@dataclass(frozen=True)
class Stragglers:
    ranks: list[int]
    times_slower: float
    lost_fraction: float  # of wall time


def stragglers(
    batch_s: Array, own_waits: Array, wall_s: float, *, crowded: bool
) -> Stragglers | None:
    """Returns the slow replicas, or None if none costs enough. Both arrays have a row a replica.

    `batch_s` is its loader's time for a batch in each window flat out, and `own_waits` its wait in
    each timed step. `crowded` replicas have less than a core each.
    """
    usual = batch_s.mean(axis=1)
    in_order = np.sort(usual)
    slow = usual > in_order[np.diff(in_order).argmax()]  # those above the widest gap
    if not slow.any():
        return None
    # Their best window against the others' worst, so that a noisy host raises the bar.
    theirs, others = batch_s[slow].min(), batch_s[~slow].max()
    times = _TIMES_SLOWER_IF_CROWDED if crowded else _TIMES_SLOWER
    if theirs < max(times * others, others + _SMALLEST_HARM * wall_s / own_waits.shape[1]):
        return None
    # Signed, so that stalls that fall on any replica by chance cancel out.
    lost = float((own_waits[slow].max(axis=0) - own_waits[~slow].max(axis=0)).sum() / wall_s)
    if lost < _SMALLEST_HARM:
        return None
    times_slower = float(usual[slow].mean() / usual[~slow].mean())
    return Stragglers(np.flatnonzero(slow).tolist(), times_slower, lost)
