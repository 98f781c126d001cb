"""Pairs the rows of two runs, and tells what changed in each beyond the noise."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from feedbench.results.diff.timed import Figure, TimedRow, TimedRun
from feedbench.timing import significance
from feedbench.units import size_text

# Repeats share their minute on the host, so their spread misses its drift from run to run.
_DRIFT = 0.05
_DRIFT_OF_SINGLE_RUNS = 0.10
_NEVER_NOISE = 1.5  # times as fast or as slow; two wild repeats would otherwise excuse anything
_MEMORY_DRIFT, _LEAST_MEMORY_BYTES = 0.2, 50e6
_CACHE_DRIFT = 0.05
_FIRST_STEP_DRIFT, _LEAST_FIRST_STEP_S = 1.0, 0.5


@dataclass(frozen=True)
class Change:
    old: TimedRow | None
    new: TimedRow | None
    speed: float | None = None  # the new rate over the old, less 1
    noise: float | None = None  # of `speed`
    is_small: bool = False  # within the drift between runs
    others: tuple[str, ...] = ()

    @property
    def latest(self) -> TimedRow:
        latest = self.new or self.old
        assert latest is not None
        return latest

    @property
    def is_broken(self) -> bool:
        return bool(self.old and self.new and self.old.status == "ok" != self.new.status)

    @property
    def has_vanished(self) -> bool:
        """Tells whether the new run lacks the row, or only its speed."""
        return bool(self.old and (not self.new or (self.old.rate and not self.new.rate)))

    @property
    def verdict(self) -> str:
        if not self.old or not self.new:
            status = "" if self.latest.status == "ok" else f", {self.latest.status}"
            return f"only in {'old' if self.old else 'new'}{status}"
        if self.old.status != self.new.status:
            return f"now {self.new.status}"
        if self.new.status != "ok":
            return f"still {self.new.status}"
        if self.speed is None or self.noise is None:
            return "not timed"
        if abs(self.speed) > self.noise:
            return "faster" if self.speed > 0 else "slower"
        return "same" if self.is_small else "unclear"


def between(old: TimedRun, new: TimedRun) -> list[Change]:
    olds, news = _by_name(old), _by_name(new)
    pairs = [(olds.get(name), news.get(name)) for name in olds | news]
    # Holm's steps: a row that has clearly changed no longer takes a share of the false alarms.
    comparisons = len(pairs) + 1
    while True:
        found = [_change(a, b, comparisons, new.idle_name) for a, b in pairs]
        left = sum(c.verdict in ("same", "unclear") and not c.latest.is_ceiling for c in found)
        if max(1, left) >= comparisons:
            return found
        comparisons = max(1, left)


def _by_name(run: TimedRun) -> dict[tuple[str, int], TimedRow]:
    """Returns the rows by name and order. Those that differ only in a secret share a name."""
    places: defaultdict[str, Iterator[int]] = defaultdict(count)
    return {(each.name, next(places[each.name])): each for each in run.rows}


def _change(old: TimedRow | None, new: TimedRow | None, comparisons: int, idle_name: str) -> Change:
    if not old or not new:
        return Change(old, new)
    others = tuple(_others(old, new, comparisons, idle_name))
    if not old.rate or not new.rate:
        return Change(old, new, others=others)
    speed, drift = new.rate.value / old.rate.value - 1, _drift(old.rate, new.rate)
    before, now = ([math.log(each) for each in rate.samples] for rate in (old.rate, new.rate))
    factor = math.exp(min(_chance(before, now, comparisons), math.log(_NEVER_NOISE)))
    noise = max(drift, factor - 1 if speed > 0 else 1 - 1 / factor)
    return Change(old, new, speed, noise, abs(speed) <= drift, others)


def _drift(old: Figure, new: Figure) -> float:
    return _DRIFT if old.is_repeated and new.is_repeated else _DRIFT_OF_SINGLE_RUNS


def _chance(old: Sequence[float], new: Sequence[float], comparisons: int) -> float:
    has_spread = old and new and len(old) + len(new) > 2
    return significance.noise(old, new, comparisons) if has_spread else 0


def _others(old: TimedRow, new: TimedRow, comparisons: int, idle_name: str) -> Iterator[str]:
    if old.idle and new.idle and old.idle_method == new.idle_method:
        noise = max(
            _drift(old.idle, new.idle), _chance(old.idle.samples, new.idle.samples, comparisons)
        )
        if abs(new.idle.value - old.idle.value) > noise:
            yield f"{idle_name} went from {old.idle.value:.1%} to {new.idle.value:.1%}"
    if old.first_step and new.first_step:
        before, now = old.first_step.value, new.first_step.value
        least = max(
            _LEAST_FIRST_STEP_S,
            _chance(old.first_step.samples, new.first_step.samples, comparisons),
        )
        if _differ(before, now, _FIRST_STEP_DRIFT, least):
            yield f"the first step went from {before:.2f} to {now:.2f} s"
    for name, was, size, drift, least in (
        ("peak memory", old.memory_bytes, new.memory_bytes, _MEMORY_DRIFT, _LEAST_MEMORY_BYTES),
        ("the cache", old.cache_bytes, new.cache_bytes, _CACHE_DRIFT, 0),
    ):
        if was is not None and size is not None and _differ(was, size, drift, least):
            yield f"{name} went from {size_text(was)} to {size_text(size)}"


def _differ(old: float, new: float, share: float, least: float) -> bool:
    return abs(new - old) > max(share * min(old, new), least)
