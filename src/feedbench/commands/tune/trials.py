"""Measures settings of a Target, and decides how long each measurement lasts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.commands.compare import plan
from feedbench.commands.tune.result import Stages
from feedbench.commands.tune.search import Kind, Performance, Setting
from feedbench.devices.choice import DeviceSpec
from feedbench.jobs.runner import JobFailed, Runner

SHORTEST_TRIAL_S, SHORTEST_PROBE_S = plan.SHORTEST_REPEAT_S, 0.2
_FEWEST_STEPS, _MOST_STEPS_FOR_LENGTH = 4, 1000
_TITLES = {"probe": "Probing", "confirmation": "Confirming"}


class Target(ABC):
    """What is being tuned: a stock pipeline on a workload, or a user's DataLoader."""

    device: DeviceSpec
    gpus: int
    notes: list[str]
    given: Setting | None = None  # how the user runs it now
    cache_directories: Sequence[Path] = ()

    @abstractmethod
    def described(self) -> dict[str, Any]:
        """Returns the result's `workload`."""

    @abstractmethod
    def floor(self, runner: Runner, steps: int) -> Performance:
        """Measures the loop on batches that are already in place."""

    @abstractmethod
    def space(self, runner: Runner, spare_bytes: int) -> list[Setting]:
        """Returns every setting to search. `spare_bytes` is the memory budget less the floor's."""

    @abstractmethod
    def probe(self, runner: Runner, title: str, setting: Setting, least_steps: int) -> Performance:
        """Runs a few steps flat out. It should err on the fast side, since it only rules out."""

    @abstractmethod
    def trial(self, runner: Runner, title: str, setting: Setting, least_steps: int) -> Performance:
        """Runs a setting against the device, over an epoch's end."""

    @abstractmethod
    def stages(self, runner: Runner) -> Stages: ...

    @abstractmethod
    def code(self, setting: Setting) -> str: ...

    def cache_bytes(self, setting: Setting) -> int:
        """Returns the bytes that the setting's cache of the whole source would take."""
        return 0

    @property
    def step_s(self) -> float:
        return (self.device.step_ms or 0) / 1000


@dataclass(frozen=True)
class Attempt:
    """One run of one setting, as it was measured."""

    setting: Setting
    kind: Kind
    reading: Performance
    seconds: float


class Measurer:
    """Measures a setting whenever the Search calls it, and keeps a record of each attempt."""

    def __init__(self, target: Target, runner: Runner) -> None:
        self._target, self._runner = target, runner
        self._batch_s: dict[tuple[int, int], float] = {}  # flat out, by lane
        self.attempts: list[Attempt] = []

    def floor(self) -> Performance:
        step_s = self._target.step_s
        steps = _steps_to_last(SHORTEST_TRIAL_S / 2, step_s) if step_s else 0
        return self._target.floor(self._runner, max(_FEWEST_STEPS, steps))

    def __call__(self, setting: Setting, kind: Kind) -> Performance:
        began, title = monotonic(), f"{_TITLES.get(kind, 'Trying')} {setting.label}"
        try:
            reading = (self._probe if kind == "probe" else self._trial)(title, setting)
        except JobFailed as failure:
            reading = Performance(failure=str(failure))
        self.attempts.append(Attempt(setting, kind, reading, monotonic() - began))
        return reading

    def _probe(self, title: str, setting: Setting) -> Performance:
        target = self._target
        reading = target.probe(self._runner, title, setting, max(_FEWEST_STEPS, setting.depth))
        steady = _steps_to_last(SHORTEST_PROBE_S, 1 / reading.steps_per_s)
        if reading.steps_per_s * target.step_s < 1 and steady > 2 * reading.timed_steps:
            reading = target.probe(self._runner, f"{title}, for longer", setting, steady)
        self._batch_s[setting.lane] = 1 / reading.steps_per_s
        return reading

    def _trial(self, title: str, setting: Setting) -> Performance:
        steps, step_s = plan.window_for(setting.depth), self._target.step_s
        if batch_s := self._batch_s.get(setting.lane):
            step_s = max(step_s, batch_s)
            steps = max(steps, _steps_to_last(SHORTEST_TRIAL_S, step_s))
        self._runner.require_time(
            steps * step_s
        )  # or the rest of the budget would be spent in vain
        return self._target.trial(self._runner, title, setting, steps)


def _steps_to_last(seconds: float, step_s: float) -> int:
    return min(math.ceil(seconds / step_s), _MOST_STEPS_FOR_LENGTH)
