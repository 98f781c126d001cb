"""Scans an array's values for how bright white is, and for rows that cannot be used."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from feedbench.data import limits, scanning, stored
from feedbench.data.files.labels import MISSING, Labels
from feedbench.data.found import Bad, BadSample, Metadata, nothing_readable
from feedbench.data.rows import ArraySource
from feedbench.data.stored import MappedRows, Rows, StoredRows

_SAMPLED_BLOCKS = 4
_STANDARDISED_PEAK = 32  # in standard deviations


def source(
    rows: Rows, labels: Labels, origin: str, found: Metadata, name_of: Callable[[int], str]
) -> ArraySource:
    """Returns a source without the rows that are unlabelled or were seen to be unreadable."""
    whole, notes = rows.nbytes <= limits.HELD_BYTES, [*labels.notes]
    can_be_damaged = isinstance(rows, StoredRows) and not isinstance(rows, MappedRows)
    must_scan = rows.dtype != np.uint8 or (can_be_damaged and whole)
    low, high, unreadable = _scan(rows, whole) if must_scan else (0, 255, {})
    if unreadable and not whole:
        notes.append("Only some rows were checked, so there may be more that cannot be read.")
    scale = 255.0
    if rows.dtype != np.uint8:
        scale = _full_scale(low, high, fractional=rows.dtype.kind == "f")
        effect = "white is taken to be" if len(rows.shape) > 2 else "they are divided by"
        notes.append(
            f"The values{'' if whole else ' that were sampled'} run from {low:g} to {high:g}, "
            f"so {effect} {scale:g}."
        )
    unlabelled = np.flatnonzero(labels.numbers == MISSING).tolist()
    causes = dict.fromkeys(unlabelled, "it has no label") | unreadable
    bad = (*found.bad, *(Bad(name_of(row), causes[row]) for row in sorted(causes)))
    if len(causes) == len(rows):
        raise nothing_readable(origin, bad)
    fields = labels._replace(notes=tuple(notes)).fields(origin, replace(found, bad=bad))
    every_row = ArraySource(array=rows, full_scale=scale, **fields)
    return every_row.take(np.delete(np.arange(len(rows)), list(causes))) if causes else every_row


def _scan(rows: Rows, whole: bool) -> tuple[float, float, dict[int, str]]:
    """Returns the lowest and highest value, and why each unusable row is so."""
    runs = stored.runs(len(rows), stored.rows_in_a_block(rows))
    lows, highs, causes, damaged = [], [], dict[int, str](), dict[int, BadSample]()
    for run in runs if whole else runs[:: -(-len(runs) // _SAMPLED_BLOCKS)]:
        for block in scanning.blocks(rows, run, damaged):
            causes |= dict.fromkeys(block.not_finite, scanning.NOT_FINITE)
            if block.finite.size:
                lows.append(float(block.finite.min()))
                highs.append(float(block.finite.max()))
    causes |= {row: error.bad.cause for row, error in damaged.items()}
    if isinstance(rows, StoredRows):
        rows.release()
    return min(lows, default=0), max(highs, default=0), causes


def _full_scale(low: float, high: float, fractional: bool) -> float:
    peak = max(-low, high)
    # Resampling overshoots white a little, and standardised values need no scaling.
    slack = 1.5 if fractional else 1
    if fractional and low < 0 and peak < _STANDARDISED_PEAK:
        return 1.0
    return next((white for white in (1.0, 255.0, 65535.0) if peak <= white * slack), peak)
