"""How long each run lasts, and the record of them all."""

import math
from dataclasses import dataclass
from time import monotonic

from feedbench.commands.compare import plan
from feedbench.commands.tune.lab import Lab
from feedbench.commands.tune.search import Kind, Reading
from feedbench.commands.tune.space import Setting
from feedbench.commands.tune.target import Subject
from feedbench.jobs.runner import JobFailed

SHORTEST_TRIAL_S, SHORTEST_PROBE_S = plan.SHORTEST_REPEAT_S, 0.2
_FEWEST_STEPS, _MOST_STEPS_FOR_LENGTH = 4, 1000
_TITLES = {"probe": "Probing", "confirmation": "Confirming"}


@dataclass(frozen=True)
class Run:
    setting: Setting
    kind: Kind
    reading: Reading
    seconds: float


class Measurer:
    def __init__(self, subject: Subject, lab: Lab) -> None:
        self._subject, self._lab = subject, lab
        self._batch_s: dict[tuple[int, int], float] = {}  # flat out, by lane
        self.runs: list[Run] = []

    def floor(self) -> Reading:
        step_s = self._subject.step_s
        steps = _steps_to_last(SHORTEST_TRIAL_S / 2, step_s) if step_s else 0
        return self._subject.floor(self._lab, max(_FEWEST_STEPS, steps))

    def __call__(self, setting: Setting, kind: Kind) -> Reading:
        began, title = monotonic(), f"{_TITLES.get(kind, 'Trying')} {setting.label}"
        try:
            reading = (self._probe if kind == "probe" else self._trial)(title, setting)
        except JobFailed as failure:
            reading = Reading(failure=str(failure))
        self.runs.append(Run(setting, kind, reading, monotonic() - began))
        return reading

    def _probe(self, title: str, setting: Setting) -> Reading:
        subject = self._subject
        reading = subject.probe(self._lab, title, setting, max(_FEWEST_STEPS, setting.depth))
        steady = _steps_to_last(SHORTEST_PROBE_S, 1 / reading.steps_per_s)
        if reading.steps_per_s * subject.step_s < 1 and steady > 2 * reading.timed_steps:
            reading = subject.probe(self._lab, f"{title}, for longer", setting, steady)
        self._batch_s[setting.lane] = 1 / reading.steps_per_s
        return reading

    def _trial(self, title: str, setting: Setting) -> Reading:
        steps, step_s = plan.window_for(setting.depth), self._subject.step_s
        if batch_s := self._batch_s.get(setting.lane):
            step_s = max(step_s, batch_s)
            steps = max(steps, _steps_to_last(SHORTEST_TRIAL_S, step_s))
        self._lab.require_time(steps * step_s)  # or the rest of the budget would be spent in vain
        return self._subject.trial(self._lab, title, setting, steps)


def _steps_to_last(seconds: float, step_s: float) -> int:
    return min(math.ceil(seconds / step_s), _MOST_STEPS_FOR_LENGTH)
