"""What an array's values say: how bright white is, and which rows cannot be used."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from feedbench.data import limits
from feedbench.data.files.labels import MISSING, Labels
from feedbench.data.found import Bad, BadSample, Found
from feedbench.data.screening import NOT_FINITE
from feedbench.data.source import ArraySource
from feedbench.data.stored import MappedRows, Rows, StoredRows
from feedbench.errors import FeedbenchError

_BLOCK_BYTES = 1 << 24
_SAMPLED_BLOCKS = 4
_STANDARDISED_PEAK = 32  # in standard deviations


class BadRows(BadSample):
    """A damaged block of a file."""

    rows: range


class Survey(NamedTuple):
    low: float
    high: float
    causes: dict[int, str]  # for each row that cannot be used


def source(
    rows: Rows, labels: Labels, origin: str, found: Found, name_of: Callable[[int], str]
) -> ArraySource:
    """Without the rows that are unlabelled or, in an array small enough to check, unreadable."""
    whole, notes = rows.nbytes <= limits.HELD_BYTES, [*found.notes, *labels.notes]
    can_be_damaged = isinstance(rows, StoredRows) and not isinstance(rows, MappedRows)
    if rows.dtype == np.uint8 and not (can_be_damaged and whole):
        seen = Survey(0, 255, {})
    else:
        seen = survey(rows, whole)
    if seen.causes and not whole:
        notes.append("Only some rows were checked, so there may be more that cannot be read.")
    scale = 255.0 if rows.dtype == np.uint8 else _full_scale(seen, rows.dtype.kind == "f")
    if rows.dtype != np.uint8:
        notes.append(
            f"The values{'' if whole else ' that were sampled'} run from {seen.low:g} to "
            f"{seen.high:g}, so white is taken to be {scale:g}."
        )
    causes = dict.fromkeys(np.flatnonzero(labels.numbers == MISSING).tolist(), "it has no label")
    causes |= seen.causes
    bad = (*found.bad, *(Bad(name_of(row), causes[row]) for row in sorted(causes)))
    if len(causes) == len(rows):
        raise nothing_readable(origin, bad[0])
    every_row = ArraySource(
        array=rows,
        labels=labels.numbers,
        classes=labels.classes,
        full_scale=scale,
        origin=origin,
        found=replace(found, class_names=labels.names, bad=bad, notes=tuple(notes)),
    )
    return every_row.take(np.delete(np.arange(len(rows)), list(causes))) if causes else every_row


def nothing_readable(origin: str, first: Bad) -> FeedbenchError:
    return FeedbenchError(
        f"No sample of {origin} can be read. The first is {first.where}: {first.cause}. "
        "Download or export it again, or give --data another file."
    )


def survey(rows: Rows, whole: bool = True) -> Survey:
    """Of all the rows or of a few blocks of them, in bounded memory."""
    step = max(1, _BLOCK_BYTES * len(rows) // rows.nbytes)
    starts = range(0, len(rows), step)
    if not whole:
        starts = starts[:: -(-len(starts) // _SAMPLED_BLOCKS)]
    runs = [range(start, min(start + step, len(rows))) for start in starts]
    lows, highs, causes = [], [], dict[int, str]()
    while runs:
        if not (run := runs.pop()):
            continue
        try:
            block = rows[run.start : run.stop].reshape(len(run), -1)
        except BadRows as error:
            causes |= dict.fromkeys(error.rows, error.bad.cause)
            runs += [range(run.start, error.rows.start), range(error.rows.stop, run.stop)]
            continue
        if block.dtype.kind == "f" and not (finite := np.isfinite(block).all(axis=1)).all():
            places = (run.start + np.flatnonzero(~finite)).tolist()
            causes |= dict.fromkeys(places, NOT_FINITE)
            block = block[finite]
        if block.size:
            lows.append(float(block.min()))
            highs.append(float(block.max()))
    if isinstance(rows, StoredRows):
        rows.release()
    return Survey(min(lows, default=0), max(highs, default=0), causes)


def _full_scale(seen: Survey, fractional: bool) -> float:
    peak = max(-seen.low, seen.high)
    # Resampling overshoots white a little, and standardised values need no scaling.
    slack = 1.5 if fractional else 1
    if fractional and seen.low < 0 and peak < _STANDARDISED_PEAK:
        return 1.0
    return next((white for white in (1.0, 255.0, 65535.0) if peak <= white * slack), peak)
