"""Whether some replicas' loaders hold up the rest.

Waiting alone does not show it. When all loaders are equally slow, the one that is a little behind
takes the whole wait, and speeding it up would gain nothing. So a straggler must also be slow when
every loader runs flat out.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from feedbench.data.source import Array

_TIMES_SLOWER = 1.5
_SMALLEST_HARM = 0.05


@dataclass(frozen=True)
class Stragglers:
    ranks: list[int]
    batch_s: float  # flat out, the quickest of them
    usual_batch_s: float
    lost_fraction: float  # of wall time


def stragglers(batch_s: Sequence[float], own_waits: Array, wall_s: float) -> Stragglers | None:
    """`batch_s` is each loader's time flat out; `own_waits` its wait in each timed step."""
    usual = statistics.median_low(batch_s)
    step_s = wall_s / own_waits.shape[1]
    bar = max(_TIMES_SLOWER * usual, usual + _SMALLEST_HARM * step_s)
    slow = np.array(batch_s) >= bar
    if not slow.any():
        return None
    # Signed, so that stalls that fall on any replica by chance cancel out.
    lost = float((own_waits[slow].max(axis=0) - own_waits[~slow].max(axis=0)).sum() / wall_s)
    if lost < _SMALLEST_HARM:
        return None
    ranks = np.flatnonzero(slow).tolist()
    return Stragglers(ranks, min(batch_s[rank] for rank in ranks), usual, lost)
