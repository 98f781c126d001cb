"""Runs `tune` from start to end, and makes its result."""

import os
from contextlib import suppress
from dataclasses import asdict
from time import monotonic
from typing import Any

from feedbench import machine
from feedbench.commands.compare import request
from feedbench.commands.compare.views.setting import banner
from feedbench.commands.tune.jobs import users_loader
from feedbench.commands.tune.loader_target import LoaderTarget
from feedbench.commands.tune.request import Limits, checked_limits, checked_target
from feedbench.commands.tune.result import Choice, Stages, Trial, Tuning
from feedbench.commands.tune.search import Goal, Kind, Performance, Search, Setting
from feedbench.commands.tune.trials import Measurer, Target
from feedbench.devices.choice import DeviceSpec
from feedbench.errors import FeedbenchError, require_count, require_duration
from feedbench.jobs.host_load import HostLoad
from feedbench.jobs.run import CommandRun
from feedbench.jobs.runner import JobFailed, OutOfTime, Progress, Runner, opened
from feedbench.names import DEFAULT_BUDGET_S, DEFAULT_MAX_IDLE, DEFAULT_TIMEOUT_S
from feedbench.units import size_text
from feedbench.workloads.workload import Workload

_SHARE_FOR_STAGES, _MOST_FOR_STAGES_S = 0.15, 4
_CORES_TO_SPARE = 0.5


def tune(
    work: Any,
    pipeline: str | None = None,
    *,
    gpus: int = 1,
    step_ms: float | None = None,
    step_from: str | os.PathLike[str] | None = None,
    budget_s: float = DEFAULT_BUDGET_S,
    memory_mb: float | None = None,
    max_idle: float = DEFAULT_MAX_IDLE,
    cache: bool = True,
    timeout_s: float = DEFAULT_TIMEOUT_S,
) -> Tuning:
    """Finds the cheapest setting that keeps emulated GPUs fed, or else the fastest.

    `work` is a workload, for which `pipeline` is tuned (`fast` by default), or your own PyTorch
    DataLoader, which needs `step_ms` and is left as it is. `feedbench.DataLoader` and its cache are
    tried in its place. The other arguments are the options of `feedbench tune`.
    """
    began, limits = monotonic(), checked_limits(budget_s, memory_mb, max_idle, timeout_s)
    target: Target
    if isinstance(work, Workload):
        target = checked_target(work, pipeline, gpus, (step_ms, step_from), cache=cache)
    elif not users_loader.is_loader(work):
        raise FeedbenchError(
            f"tune takes a workload or a PyTorch DataLoader, not {type(work).__name__}. To time "
            "any other iterable, use feedbench.measure."
        )
    elif step_ms is None or pipeline is not None or step_from is not None:
        raise FeedbenchError(
            "With a DataLoader, give step_ms, the time that your GPU takes for one batch, and "
            "neither pipeline nor step_from."
        )
    else:
        require_duration("The step time", step_ms, allow_zero=True)
        require_count("The number of GPUs", gpus)
        device = DeviceSpec("emulated", float(step_ms), "set by the user")
        target = LoaderTarget(work, device, request.gpu_counts(gpus, None)[-1], cache=cache)
    return Tuner(target, limits, began).run()


class Tuner(CommandRun[Tuning]):
    """One run of `tune`."""

    def __init__(self, target: Target, limits: Limits, began: float) -> None:
        super().__init__(began)
        self._target, self._limits, self._machine = target, limits, machine.describe()
        self.heading = banner(vars(target.device), self._machine)
        self._trials: list[Trial] = []
        self._search: Search | None = None
        self._floor: float | None = None
        self._given_idle: float | None = None
        self._stages: Stages | None = None
        self._stopped_by: str | None = "interrupt"

    def has_failed(self, result: Tuning) -> bool:
        return not result.choice or any(trial.failure for trial in result.trials)

    def result(self) -> Tuning:
        target, limits, search = self._target, self._limits, self._search
        choice = self._choice(search) if search else None
        chosen = (
            [x for x in search.space if x.label == choice.pipeline] if search and choice else []
        )
        return Tuning(
            created=self.created,
            workload=target.described(),
            device=asdict(target.device),
            gpus=target.gpus,
            machine=self._machine,
            run={
                "stopped_by": self._stopped_by,
                "elapsed_s": monotonic() - self.began,
                "budget_s": limits.budget_s,
                "memory_budget_bytes": limits.memory_bytes,
                "max_idle": limits.max_idle,
                "floor_idle_fraction": self._floor,
                "settings": len({*search.space, *search.trials}) if search else 0,
                "log": str(self.log),
            },
            trials=list(self._trials),
            choice=choice,
            given_idle_fraction=self._given_idle,
            stages=self._stages,
            cores_needed=_cores_needed(choice),
            not_tried=[each.label for each in search.untried] if search else [],
            notes=[*(x for each in chosen for x in target.side_effects(each)), *target.notes],
        )

    def _measure(self, progress: Progress) -> None:
        target, load = self._target, HostLoad()

        def before_each(title: str) -> None:
            self.save()
            progress(title)

        timeout_s = self._limits.timeout_s
        try:
            with opened(self.log, timeout_s, before_each, target.cache_directories) as runner:
                self._search_and_explain(runner)
        except JobFailed as failure:
            raise FeedbenchError(f"Nothing could be tried: {failure}. See {self.log}") from None
        target.notes += load.warnings()

    def _search_and_explain(self, runner: Runner) -> None:
        budget_s, end = self._limits.budget_s, self.began + self._limits.budget_s
        runner.deadline = end - min(_MOST_FOR_STAGES_S, _SHARE_FOR_STAGES * budget_s)
        try:
            self._search = self._prepared(runner)
            self._search.run()
            self._stopped_by = None
        except OutOfTime:
            self._stopped_by = "budget"
        runner.deadline = end
        with suppress(OutOfTime):
            self._explain(runner)

    def _prepared(self, runner: Runner) -> Search:
        target, limits, measurer = self._target, self._limits, Measurer(self._target, runner)
        floor = measurer.floor()
        if floor.memory_bytes > limits.memory_bytes:
            raise FeedbenchError(
                f"The memory budget is {size_text(limits.memory_bytes)}, and the processes take "
                f"{size_text(floor.memory_bytes)} before they load a batch. Raise it."
            )
        self._floor = floor.idle_fraction if target.step_s else 0.0
        space = target.space(runner, limits.memory_bytes - floor.memory_bytes)
        most_idle, cores = self._floor + limits.max_idle, self._machine["usable_cores"]
        goal = Goal(target.step_s, most_idle, limits.memory_bytes, cores, target.gpus)

        def measure(setting: Setting, kind: Kind) -> Performance:
            began, reading = monotonic(), measurer(setting, kind)
            self._trials.append(_trial(setting, kind, reading, monotonic() - began, goal))
            return reading

        return Search(space, goal, measure)

    def _explain(self, runner: Runner) -> None:
        search, given = self._search, self._target.given
        if not search or not (choice := self._choice(search)):
            return
        if not choice.fed:
            if "requests" not in choice.settings:  # or no thread of those waits for storage
                self._note_a_ceiling(search, choice)
            try:
                self._stages = self._target.stages(runner)
            except JobFailed as failure:
                self._target.notes.append(f"The stages could not be timed: {failure}.")
        if given and self._target.step_s:
            *_, reading = search.trials.get(given) or [search.measure(given, "as given")]
            self._given_idle = None if reading.failure else reading.idle_fraction

    def _note_a_ceiling(self, search: Search, choice: Choice) -> None:
        most, best = max(each.parallel for each in search.space), search.best()
        has_cores = choice.cores_busy < _CORES_TO_SPARE * search.goal.cores
        if best and best[0].parallel == most > search.goal.cores and has_cores:
            self._target.notes.append(
                f"The search goes no higher than {most} threads or workers, and those left cores "
                "free. If they wait for storage, set more yourself and tune again."
            )

    def _choice(self, search: Search) -> Choice | None:
        probed = [s for s in search.probed_by_promise() if search.goal.fits(search.probes[s])]
        best = search.best()
        if not best and not (probed and self._stopped_by):
            return None
        setting, reading = best or (probed[0], search.probes[probed[0]])
        is_fed = bool(best) and all(map(search.goal.is_met, search.trials[setting]))
        return Choice(
            pipeline=setting.label,
            settings=dict(setting.keywords),
            code=self._target.code(setting),
            fed=is_fed,
            confirmed=setting == search.confirmed,
            samples_per_s=reading.samples_per_s,
            idle_fraction=reading.idle_fraction if best and self._target.step_s else None,
            peak_memory_bytes=reading.memory_bytes,
            cache_bytes=self._target.cache_bytes(setting),
            cores_busy=reading.cores_busy,
        )


def _cores_needed(choice: Choice | None) -> float | None:
    """Returns the cores that would keep up, if each batch took the CPU time of the choice's."""
    if not choice or choice.fed or choice.idle_fraction is None:
        return None
    return choice.cores_busy / (1 - choice.idle_fraction)


def _trial(setting: Setting, kind: Kind, reading: Performance, seconds: float, goal: Goal) -> Trial:
    trial = Trial(setting.label, kind, goal.verdict(reading, kind), seconds, reading.failure)
    if not reading.failure:
        trial.samples_per_s, trial.timed_steps = reading.samples_per_s, reading.timed_steps
        trial.peak_memory_bytes, trial.cores_busy = reading.memory_bytes, reading.cores_busy
        trial.idle_fraction = reading.idle_fraction if goal.step_s and kind != "probe" else None
    return trial
