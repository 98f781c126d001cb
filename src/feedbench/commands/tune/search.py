"""Decides which settings to try, and which to choose. It measures nothing itself.

It goes from the cheapest setting to the dearest, and passes over those that what it has measured
rules out. So the first that is fed twice is the answer.
"""

import math
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal

PREFETCHES = (1, 2, 4, 8)
USUAL_PREFETCH = 2
Kind = Literal["probe", "trial", "confirmation", "as given"]
_PROBE_ERROR = 0.15  # a probe is short, so it rules out only what misses by more than this
_REAL_GAIN = 1.05  # how many times as fast a dearer lane must probe to count as faster
_TIE = 0.98  # a cheaper setting with this share of the fastest's speed is chosen in its place


@dataclass(frozen=True, order=True)
class Setting:
    """One way to run a pipeline or a loader. Settings sort from the cheapest to the dearest."""

    cache: int  # 0 for the builder or loader as it is, then each form that it may turn to
    parallel: int  # workers or threads, for each replica
    lasting: bool  # a DataLoader's persistent_workers
    prefetch: int
    depth: int = field(compare=False)  # the most batches held ready
    builder: str = field(compare=False)
    keywords: Mapping[str, Any] = field(compare=False)
    requests: int = 0  # in flight for each replica, if the search may lower them

    @property
    def lane(self) -> tuple[int, int]:
        """The key of settings that make batches equally fast, but hide different pauses."""
        return self.cache, self.parallel

    @property
    def label(self) -> str:
        return ":".join(
            [self.builder, *(f"{name}={value}" for name, value in self.keywords.items())]
        )

    def with_requests(self, count: int) -> "Setting":
        return replace(self, keywords={**self.keywords, "requests": count}, requests=count)


def parallel_counts(least: int, cores: int, usual: int) -> list[int]:
    """Returns 1, 2, 3, 4, 6, 8, 12 and so on, to twice the cores, since a reader may wait."""
    most = max(4, 2 * cores, usual)
    rungs = {base << shift for base in (1, 3) for shift in range(most.bit_length())}
    return sorted(count for count in {least, cores, usual, most, *rungs} if least <= count <= most)


@dataclass(frozen=True)
class Performance:
    """The figures of one run of one setting."""

    steps_per_s: float = 0
    samples_per_s: float = 0
    idle_fraction: float = 1
    memory_bytes: int = 0  # with the whole source
    cores_busy: float = 0
    timed_steps: int = 0
    failure: str | None = None


@dataclass(frozen=True)
class Goal:
    """The most idle time and memory that a setting may have, and the host that it runs on."""

    step_s: float
    most_idle: float  # with the floor in it
    memory_bytes: int
    cores: float
    replicas: int

    def fits(self, reading: Performance) -> bool:
        return not reading.failure and reading.memory_bytes <= self.memory_bytes

    def is_met(self, reading: Performance) -> bool:
        return bool(self.step_s) and self.fits(reading) and reading.idle_fraction <= self.most_idle

    def is_in_reach(self, steps_per_s: float) -> bool:
        return steps_per_s * self.step_s >= (1 - _PROBE_ERROR) * (1 - self.most_idle)

    def verdict(self, reading: Performance, kind: Kind) -> str:
        if not self.fits(reading):
            return "failed" if reading.failure else "over memory"
        if not self.step_s:
            return "flat out"
        if kind == "probe":
            return "in reach" if self.is_in_reach(reading.steps_per_s) else "too slow"
        return "fed" if self.is_met(reading) else "not fed"


class Search:
    """Searches a space of settings. If `measure` raises, what is known so far can be read."""

    def __init__(
        self, space: Sequence[Setting], goal: Goal, measure: Callable[[Setting, Kind], Performance]
    ) -> None:
        self.space, self.goal, self.measure = sorted(space), goal, measure
        self._lanes = [list(lane) for _, lane in groupby(self.space, lambda each: each.lane)]
        self.probes: dict[Setting, Performance] = {}
        self.trials: dict[Setting, list[Performance]] = {}
        self.confirmed: Setting | None = None
        self._passed = 0  # how many lanes have been dealt with

    def run(self) -> None:
        for lane in self._lanes:
            if self._may_feed(lane) and any(map(self._confirms, self._worth_trying(lane))):
                break
            self._passed += 1
        else:
            self._find_fastest()
            self._deepen_fastest()
        self._halve_requests()

    @property
    def untried(self) -> list[Setting]:
        """The settings that were neither run nor ruled out."""
        left = [] if self.confirmed else self._lanes[self._passed :]
        return [each for lane in left for each in lane if each not in self.trials]

    def best(self) -> tuple[Setting, Performance] | None:
        """Returns the cheapest setting that was always fed, or else the cheapest of the fastest."""
        fitting = {s: runs for s, runs in self.trials.items() if all(map(self.goal.fits, runs))}
        if fed := [each for each, runs in fitting.items() if all(map(self.goal.is_met, runs))]:
            return min(fed), fitting[min(fed)][-1]
        rates = {s: statistics.fmean(run.steps_per_s for run in fitting[s]) for s in fitting}
        if not rates:
            return None
        chosen = min(each for each, rate in rates.items() if rate >= _TIE * max(rates.values()))
        return chosen, fitting[chosen][-1]

    def probed_by_promise(self) -> list[Setting]:
        """Returns the probed settings, fastest first. A dearer one must be clearly faster."""
        rates = {s: self._promise(s) for s, probe in self.probes.items() if not probe.failure}
        top = max(rates.values(), default=0)
        return sorted(rates, key=lambda each: (-min(top, _REAL_GAIN * rates[each]), each))

    def _may_feed(self, lane: list[Setting]) -> bool:
        if self._is_closed(lane) or self._is_stuck(lane):
            return False
        if not self.goal.is_in_reach(self._most_steps_per_s(lane)):
            return False
        return self.goal.is_in_reach(self._probe(lane).steps_per_s) and not self._is_closed(lane)

    def _worth_trying(self, lane: list[Setting]) -> Iterator[Setting]:
        for _, group in groupby(lane, lambda each: each.lasting):
            deepening = list(group)
            for count, setting in enumerate(deepening):
                if self._is_too_large(setting) or self._is_futile(deepening[:count], deepening[-1]):
                    break
                yield setting

    def _is_futile(self, tried: list[Setting], deepest: Setting) -> bool:
        if any(run.failure for each in tried for run in self.trials[each]):
            return True
        idle = {each.prefetch: self._least_idle(each) for each in tried}
        return _best_case(idle, deepest.prefetch) > self.goal.most_idle

    def _is_stuck(self, lane: list[Setting]) -> bool:
        """Returns whether more workers have stopped cutting the idle time, however fast."""
        cache, idle = lane[0].cache, dict[int, float]()
        for each in sorted(self.trials):
            if each.cache == cache and each.parallel and not self.trials[each][0].failure:
                idle[each.parallel] = min(idle.get(each.parallel, 1), self._least_idle(each))
        most = max(each.parallel for each in self.space if each.cache == cache)
        return _best_case(idle, most) > self.goal.most_idle

    def _least_idle(self, setting: Setting) -> float:
        return min(run.idle_fraction for run in self.trials[setting])

    def _confirms(self, setting: Setting) -> bool:
        runs = self.trials[setting] = [self.measure(setting, "trial")]
        if self.goal.is_met(runs[0]):
            runs.append(self.measure(setting, "confirmation"))
            self.confirmed = setting if self.goal.is_met(runs[-1]) else self.confirmed
        return self.confirmed == setting

    def _find_fastest(self) -> None:
        # The cached lanes first: what they reach usually spares the others' slow probes.
        for lane in sorted(self._lanes, key=lambda lane: -lane[0].cache):
            fitting = [each for each, probe in self.probes.items() if self.goal.fits(probe)]
            to_beat = _REAL_GAIN * max(map(self._promise, fitting), default=0)
            most = min(self._most_steps_per_s(lane), self._device_steps_per_s)
            if not self._is_closed(lane) and most > to_beat:
                self._probe(lane)
        for probed in self.probed_by_promise():
            alike = (each for each in self.space if each.lane == probed.lane and each <= probed)
            for setting in sorted(alike, reverse=True):
                if setting not in self.trials and not self._is_too_large(setting):
                    self._confirms(setting)
                if setting in self.trials and self.goal.fits(self.trials[setting][-1]):
                    return

    def _deepen_fastest(self) -> None:
        """Tries the fastest with more prefetch, which may shorten a wait that it cannot end."""
        if self.confirmed or not (best := self.best()):
            return
        alike = [s for s in self.space if (s.lane, s.lasting) == (best[0].lane, best[0].lasting)]
        has_helped = any(each < best[0] and each in self.trials for each in alike)
        promise = max(self._promise(each) for each in self.probes if each.lane == best[0].lane)
        pauses = best[1].steps_per_s < (1 - _PROBE_ERROR / 2) * promise
        deepest = max(each for each in alike if each <= best[0] or not self._is_too_large(each))
        if (has_helped or pauses) and deepest not in self.trials:
            self._confirms(deepest)

    def _halve_requests(self) -> None:
        """Halves the best setting's requests for as long as that makes it no worse."""
        while (best := self.best()) and best[0].requests > 1:
            if (fewer := best[0].with_requests(best[0].requests // 2)) in self.trials:
                return
            self._confirms(fewer)

    def _probe(self, lane: list[Setting]) -> Performance:
        setting = max((each for each in lane if each.prefetch <= USUAL_PREFETCH), default=lane[-1])
        if setting not in self.probes:
            self.probes[setting] = self.measure(setting, "probe")
        return self.probes[setting]

    def _probed_up_to(self, lane: list[Setting]) -> list[tuple[Setting, Performance]]:
        cache, parallel = lane[0].lane
        probed = sorted(s for s in self.probes if s.cache == cache and s.parallel <= parallel)
        return [(each, self.probes[each]) for each in probed]

    def _most_steps_per_s(self, lane: list[Setting]) -> float:
        """Returns a bound on a lane's speed, which grows with workers until the cores are busy."""
        if not (probed := self._probed_up_to(lane)):
            return math.inf
        setting, probe = probed[-1]
        if not setting.parallel:  # the loop's own process has other threads, and says little
            return probe.steps_per_s if setting.lane == lane[0].lane else math.inf
        growth = lane[0].parallel / setting.parallel
        if probe.cores_busy:
            growth = min(growth, max(1, self.goal.cores / probe.cores_busy))
        return probe.steps_per_s * growth

    def _is_closed(self, lane: list[Setting]) -> bool:
        """Returns whether fewer workers failed, were too large, or crowded the cores to no gain."""
        probed = self._probed_up_to(lane)
        if self._is_too_large(lane[0]) or any(probe.failure for _, probe in probed):
            return True
        if len(probed) < 2:
            return False
        (earlier, before), (later, after) = probed[-2:]
        is_crowded = later.parallel > math.ceil(self.goal.cores / self.goal.replicas)
        gains = after.steps_per_s >= _REAL_GAIN * before.steps_per_s
        return is_crowded and earlier.parallel > 0 and not gains

    def _is_too_large(self, setting: Setting) -> bool:
        readings = [*self.probes.items(), *((s, runs[-1]) for s, runs in self.trials.items())]
        return any(
            reading.memory_bytes > self.goal.memory_bytes
            and other.cache == setting.cache
            and other.parallel <= setting.parallel
            and other.prefetch <= setting.prefetch
            for other, reading in readings
        )

    def _promise(self, probed: Setting) -> float:
        """Returns the steps a second to expect of a probed setting against the device."""
        flat_out = self.probes[probed].steps_per_s
        if not probed.depth:  # it makes each batch between two steps
            return 1 / (self.goal.step_s + 1 / flat_out)
        return min(flat_out, self._device_steps_per_s)

    @property
    def _device_steps_per_s(self) -> float:
        return 1 / self.goal.step_s if self.goal.step_s else math.inf


def _best_case(idle: dict[int, float], most: int) -> float:
    """Returns the idle share at `most`, if each unit cuts a step's wait as much as the last did."""
    if len(idle) < 2:
        return 0
    (fewer, earlier), (more, later) = [(n, each / (1 - each)) for n, each in idle.items()][-2:]
    wait = max(0, later - max(0, earlier - later) / (more - fewer) * (most - more))
    return wait / (1 + wait)
