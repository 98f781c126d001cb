"""Scans an array's values for how bright white is, and for rows that cannot be used."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from feedbench.data import limits, scanning
from feedbench.data.files.labels import MISSING, Labels
from feedbench.data.found import Bad, BadSample, Metadata, nothing_readable
from feedbench.data.source import ArraySource
from feedbench.data.stored import MappedRows, Rows, StoredRows

_BLOCK_BYTES = 1 << 24
_SAMPLED_BLOCKS = 4
_STANDARDISED_PEAK = 32  # in standard deviations


class _ValueRange(NamedTuple):
    low: float
    high: float
    causes: dict[int, str]  # for each row that cannot be used


def source(
    rows: Rows, labels: Labels, origin: str, found: Metadata, name_of: Callable[[int], str]
) -> ArraySource:
    """Returns a source without the rows that are unlabelled or were seen to be unreadable."""
    whole, notes = rows.nbytes <= limits.HELD_BYTES, [*found.notes, *labels.notes]
    can_be_damaged = isinstance(rows, StoredRows) and not isinstance(rows, MappedRows)
    if rows.dtype == np.uint8 and not (can_be_damaged and whole):
        seen = _ValueRange(0, 255, {})
    else:
        seen = _seen_in(rows, whole)
    if seen.causes and not whole:
        notes.append(
            "Only some rows were with_size_checked, so there may be more that cannot be read."
        )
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
        raise nothing_readable(origin, bad)
    every_row = ArraySource(
        array=rows,
        labels=labels.numbers,
        classes=labels.classes,
        full_scale=scale,
        origin=origin,
        found=replace(found, class_names=labels.names, bad=bad, notes=tuple(notes)),
    )
    return every_row.take(np.delete(np.arange(len(rows)), list(causes))) if causes else every_row


def _seen_in(rows: Rows, whole: bool) -> _ValueRange:
    """Scans all the rows or a few blocks of them, in bounded memory."""
    step = max(1, _BLOCK_BYTES * len(rows) // rows.nbytes)
    starts = range(0, len(rows), step)
    if not whole:
        starts = starts[:: -(-len(starts) // _SAMPLED_BLOCKS)]
    lows, highs, causes, damaged = [], [], dict[int, str](), dict[int, BadSample]()
    for start in starts:
        for block in scanning.blocks(rows, range(len(rows))[start : start + step], damaged):
            causes |= dict.fromkeys(block.not_finite, scanning.NOT_FINITE)
            if block.finite.size:
                lows.append(float(block.finite.min()))
                highs.append(float(block.finite.max()))
    causes |= {row: error.bad.cause for row, error in damaged.items()}
    if isinstance(rows, StoredRows):
        rows.release()
    return _ValueRange(min(lows, default=0), max(highs, default=0), causes)


def _full_scale(seen: _ValueRange, fractional: bool) -> float:
    peak = max(-seen.low, seen.high)
    # Resampling overshoots white a little, and standardised values need no scaling.
    slack = 1.5 if fractional else 1
    if fractional and seen.low < 0 and peak < _STANDARDISED_PEAK:
        return 1.0
    return next((white for white in (1.0, 255.0, 65535.0) if peak <= white * slack), peak)
