"""Measures settings of a Target, and decides how long each measurement lasts."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.commands.compare import plan
from feedbench.commands.tune.jobs.timed import LoaderJob, PipelineJob
from feedbench.commands.tune.result import Stages
from feedbench.commands.tune.search import Kind, Performance, Setting
from feedbench.data.source import Array
from feedbench.devices.choice import DeviceSpec
from feedbench.jobs.runner import JobFailed, Runner
from feedbench.jobs.server_handle import ServerSpec
from feedbench.timing import metrics
from feedbench.timing.timeline import side_by_side

SHORTEST_TRIAL_S, SHORTEST_PROBE_S = plan.SHORTEST_REPEAT_S, 0.2
_FEWEST_STEPS, _MOST_STEPS_FOR_LENGTH = 4, 1000
_TITLES = {"probe": "Probing", "confirmation": "Confirming"}
Weigh = Callable[[Array], Any]  # turns the timed steps' seconds into a mean step's


class Target(ABC):
    """What is being tuned: a stock pipeline on a workload, or a user's DataLoader."""

    device: DeviceSpec
    gpus: int
    notes: list[str]
    server: ServerSpec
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

    def side_effects(self, setting: Setting) -> list[str]:
        """Returns a note on each thing besides speed that turning to a setting would change."""
        return []

    @property
    def step_s(self) -> float:
        return (self.device.step_ms or 0) / 1000

    def _timed(
        self,
        runner: Runner,
        title: str,
        work: LoaderJob | PipelineJob,
        step_s: float,
        weigh: Weigh = np.mean,
    ) -> Performance:
        """Runs a job, and sums up its processes."""
        finished = runner.run(title, work, self.server, work.processes)
        outcomes = finished.outcomes
        timeline = side_by_side([each.timeline for each in outcomes])
        seconds = metrics.step_ms(timeline, work.warm_up) / 1000
        mean_s = float(weigh(seconds))
        return Performance(
            steps_per_s=1 / mean_s,
            samples_per_s=float(timeline.samples[:, work.warm_up :].sum(axis=0).mean()) / mean_s,
            idle_fraction=max(0.0, 1 - step_s / mean_s),
            memory_bytes=max(finished.untimed_peak_bytes, *(o.memory_bytes for o in outcomes)),
            cores_busy=sum(each.cores_busy for each in outcomes),
            timed_steps=len(seconds),
        )


class Measurer:
    """Measures a setting whenever the Search calls it, for as many steps as that needs."""

    def __init__(self, target: Target, runner: Runner) -> None:
        self._target, self._runner = target, runner
        self._batch_s: dict[tuple[int, int], float] = {}  # flat out, by lane

    def floor(self) -> Performance:
        step_s = self._target.step_s
        steps = _steps_to_last(SHORTEST_TRIAL_S / 2, step_s) if step_s else 0
        return self._target.floor(self._runner, max(_FEWEST_STEPS, steps))

    def __call__(self, setting: Setting, kind: Kind) -> Performance:
        title = f"{_TITLES.get(kind, 'Trying')} {setting.label}"
        try:
            return (self._probe if kind == "probe" else self._trial)(title, setting)
        except JobFailed as failure:
            return Performance(failure=str(failure))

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
        self._runner.require_time(steps * step_s)  # or what is left would be spent in vain
        return self._target.trial(self._runner, title, setting, steps)


def _steps_to_last(seconds: float, step_s: float) -> int:
    return min(math.ceil(seconds / step_s), _MOST_STEPS_FOR_LENGTH)
