"""Decides whether a row is input-bound, and which rows it may be ranked against.

One figure decides: the row's rate as a share of the ceiling's. The table's verdict, the findings,
the GPUs that a host can feed and the conclusion all follow from it, so they cannot disagree.
"""

import math
from collections.abc import Sequence

from feedbench.commands.compare.checks.ids import MIXING_FLOOR
from feedbench.commands.compare.result import SYNTHETIC, Row
from feedbench.timing.metrics import INPUT_BOUND_FROM
from feedbench.timing.significance import SMALLEST_REAL


def kept_share(row: Row) -> float:
    """Returns a row's share of the ceiling's rate.

    With no synthetic row, the ceiling is a loop that never waits for input.
    """
    return row.ceiling_share or 1 - (row.slowest_input_wait_fraction or 0)


def falls_short(share: float) -> bool:
    """Returns whether a share of the ceiling is too low, in whole percent as it is printed."""
    return round(100 * share) < round(100 * (1 - INPUT_BOUND_FROM))


def add_verdicts(rows: Sequence[Row]) -> None:
    """Sets `input_bound`. A row that is as good as equal to one that keeps up is not so called."""
    timed = [row for row in rows if row.samples_per_s and row.pipeline != SYNTHETIC]
    for row in timed:
        equals = (
            other
            for other in rivals(row, timed)
            if math.isclose(other.samples_per_s or 0, row.samples_per_s or 0, rel_tol=SMALLEST_REAL)
        )
        row.input_bound = all(falls_short(kept_share(each)) for each in equals)


def rivals(row: Row, rows: Sequence[Row]) -> list[Row]:
    """Returns the rows whose rates compare with this one's, itself included, the fastest first."""
    alike = [each for each in rows if (each.gpus, race(each)) == (row.gpus, race(row))]
    return sorted(alike, key=lambda each: -(each.samples_per_s or 0))


def race(row: Row) -> str | None:
    """Returns a row's group. On a real device each framework has its own model, and races apart."""
    return None if row.idle_method == "emulated" else row.framework


def can_win(row: Row) -> bool:
    mixed = row.mixing is not None and row.mixing >= MIXING_FLOOR
    is_usable = mixed and row.cache_fits_whole_source is not False
    return row.pipeline != SYNTHETIC and row.status == "ok" and bool(row.repeats) and is_usable


def is_cached(row: Row) -> bool:
    return bool(row.cached) or any(row.cache_bytes_by_epoch)
