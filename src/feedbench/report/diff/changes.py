"""What changed between two runs' subjects, beyond their noise."""

from collections.abc import Iterator
from dataclasses import dataclass

from feedbench.analysis import ties
from feedbench.errors import size_text
from feedbench.report.diff.subjects import Figure, Measured, Subject

# Repeats share their minute on the host, so their spread misses its drift from run to run.
_DRIFT = 0.05
_DRIFT_OF_SINGLE_RUNS = 0.10
_MEMORY_DRIFT, _LEAST_MEMORY_BYTES = 0.2, 50e6
_CACHE_DRIFT = 0.05
_FIRST_STEP_DRIFT, _LEAST_FIRST_STEP_S = 1.0, 0.5


@dataclass(frozen=True)
class Change:
    old: Subject | None
    new: Subject | None
    speed: float | None = None  # the new rate over the old, less 1
    noise: float | None = None  # of `speed`
    others: tuple[str, ...] = ()

    @property
    def subject(self) -> Subject:
        subject = self.new or self.old
        assert subject is not None
        return subject

    @property
    def is_broken(self) -> bool:
        return bool(self.old and self.new and self.old.status == "ok" != self.new.status)

    @property
    def verdict(self) -> str:
        if not self.old or not self.new:
            return "only in old" if self.old else "only in new"
        if self.old.status != self.new.status:
            return f"now {self.new.status}"
        if self.new.status != "ok":
            return f"still {self.new.status}"
        if self.speed is None or self.noise is None:
            return "not timed"
        if abs(self.speed) <= self.noise:
            return "same"
        return "faster" if self.speed > 0 else "slower"


def between(old: Measured, new: Measured) -> list[Change]:
    olds, news = ({each.name: each for each in run.subjects} for run in (old, new))
    pairs = [(olds.get(name), news.get(name)) for name in olds | news]
    timed = sum(bool(a and b and a.rate and b.rate and not a.is_ceiling) for a, b in pairs)
    return [_change(a, b, max(1, timed), new.idle_name) for a, b in pairs]


def _change(old: Subject | None, new: Subject | None, comparisons: int, idle_name: str) -> Change:
    if not old or not new:
        return Change(old, new)
    others = tuple(_others(old, new, comparisons, idle_name))
    if not old.rate or not new.rate:
        return Change(old, new, others=others)
    noise = max(
        _drift(old.rate, new.rate), _chance(old.rate, new.rate, comparisons) / old.rate.value
    )
    return Change(old, new, new.rate.value / old.rate.value - 1, noise, others)


def _drift(old: Figure, new: Figure) -> float:
    return _DRIFT if old.is_repeated and new.is_repeated else _DRIFT_OF_SINGLE_RUNS


def _chance(old: Figure, new: Figure, comparisons: int) -> float:
    """A side with no spread of its own is taken to be as noisy as the other."""
    if not (spread := [each.samples for each in (old, new) if len(each.samples) > 1]):
        return 0
    return ties.noise(spread[0], spread[-1], comparisons)


def _others(old: Subject, new: Subject, comparisons: int, idle_name: str) -> Iterator[str]:
    if old.idle and new.idle and old.idle_method == new.idle_method:
        noise = max(_drift(old.idle, new.idle), _chance(old.idle, new.idle, comparisons))
        if abs(new.idle.value - old.idle.value) > noise:
            yield f"{idle_name} went from {old.idle.value:.1%} to {new.idle.value:.1%}"
    if old.first_step and new.first_step:
        before, now = old.first_step.value, new.first_step.value
        least = max(_LEAST_FIRST_STEP_S, _chance(old.first_step, new.first_step, comparisons))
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
