"""Puts the timelines of different hosts on one clock, from nothing but their own stamps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from feedbench.timing.intervals import Array
from feedbench.timing.timeline import STAMPS, Timeline


def aligned(timelines: Sequence[Timeline]) -> list[Timeline]:
    """In lock step all end each step together, which gives each clock's offset and rate."""
    return [_on_clock_of(timelines[0], each) for each in timelines]


def _on_clock_of(first: Timeline, timeline: Timeline) -> Timeline:
    ends = timeline.finished[0]
    offsets = first.finished[0] - ends
    # A line through two medians, since a process may be slow to notice that a step has ended.
    halves = np.array_split(np.arange(len(ends)), 2)
    (early, early_offset), (late, late_offset) = (
        (np.median(ends[half]), np.median(offsets[half])) for half in halves
    )
    drift = (late_offset - early_offset) / (late - early)

    def moved(stamps: Array) -> Any:
        return stamps + early_offset + drift * (stamps - early)

    return replace(timeline, **{name: moved(getattr(timeline, name)) for name in STAMPS})
