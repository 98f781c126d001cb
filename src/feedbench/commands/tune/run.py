"""One tuning from start to end."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from time import monotonic

from feedbench import machine
from feedbench.commands.compare.session import OutOfTime
from feedbench.commands.tune.lab import Lab, opened
from feedbench.commands.tune.result import Choice, Stages, Trial, Tuning
from feedbench.commands.tune.search import Goal, Reading, Search
from feedbench.commands.tune.space import Setting
from feedbench.commands.tune.target import Subject
from feedbench.commands.tune.trials import Measurer, Run
from feedbench.errors import FeedbenchError
from feedbench.jobs import run_files
from feedbench.jobs.host_load import Neighbours
from feedbench.jobs.runner import JobFailed
from feedbench.units import size_text

_SHARE_FOR_STAGES, _MOST_FOR_STAGES_S = 0.15, 4
_CORES_TO_SPARE = 0.5


@dataclass(frozen=True)
class Limits:
    budget_s: float
    memory_bytes: int
    max_idle: float
    timeout_s: float


class Tuner:
    def __init__(self, subject: Subject, limits: Limits, began: float) -> None:
        self._subject, self._limits, self.began = subject, limits, began
        self._created, self._machine = datetime.now(UTC), machine.describe()
        self.log, self.saved = run_files.new(self._created)
        self._runs: list[Run] = []
        self._space: list[Setting] = []
        self._search: Search | None = None
        self._floor: float | None = None
        self._given: Reading | None = None
        self._stages: Stages | None = None
        self._stopped_by: str | None = "interrupt"

    def run(self, progress: Callable[[str], None]) -> Tuning:
        subject, limits = self._subject, self._limits
        end = self.began + limits.budget_s
        search_end = end - min(_MOST_FOR_STAGES_S, _SHARE_FOR_STAGES * limits.budget_s)
        folders, neighbours = subject.cache_directories, Neighbours()

        def before_each(title: str) -> None:
            run_files.keep(self.result, self.saved)
            progress(title)

        with run_files.kept_at_the_end(self.result, self.saved):
            try:
                with opened(self.log, search_end, limits.timeout_s, before_each, folders) as lab:
                    self._search_and_explain(lab, end)
            except JobFailed as failure:
                raise FeedbenchError(f"Nothing could be tried: {failure}. See {self.log}") from None
            subject.notes += neighbours.caution()
        return self.result()

    def result(self) -> Tuning:
        """What is known so far."""
        subject, limits, search = self._subject, self._limits, self._search
        choice = self._choice(search) if search else None
        return Tuning(
            created=self._created.isoformat(timespec="seconds"),
            workload=subject.described(),
            device=asdict(subject.device),
            gpus=subject.gpus,
            machine=self._machine,
            run={
                "stopped_by": self._stopped_by,
                "elapsed_s": monotonic() - self.began,
                "budget_s": limits.budget_s,
                "memory_budget_bytes": limits.memory_bytes,
                "max_idle": limits.max_idle,
                "floor_idle_fraction": self._floor,
                "settings": len(self._space),
                "log": str(self.log),
            },
            trials=[self._trial(run, search.goal) for run in self._runs] if search else [],
            choice=choice,
            given_idle_fraction=self._given.idle_fraction if self._given else None,
            stages=self._stages,
            cores_needed=self._cores_needed(choice),
            not_tried=[each.label for each in search.untried] if search else [],
            notes=list(subject.notes),
        )

    def _search_and_explain(self, lab: Lab, end: float) -> None:
        measurer = Measurer(self._subject, lab)
        self._runs = measurer.runs
        try:
            self._search = self._prepared(lab, measurer)
            self._search.run()
            self._stopped_by = None
        except OutOfTime:
            self._stopped_by = "budget"
        lab.deadline = end
        with suppress(OutOfTime):
            self._explain(lab, measurer)

    def _prepared(self, lab: Lab, measurer: Measurer) -> Search:
        subject, limits = self._subject, self._limits
        floor = measurer.floor()
        if floor.memory_bytes > limits.memory_bytes:
            raise FeedbenchError(
                f"The memory budget is {size_text(limits.memory_bytes)}, and the processes take "
                f"{size_text(floor.memory_bytes)} before they load a batch. Raise it."
            )
        self._floor = floor.idle_fraction if subject.step_s else 0.0
        self._space = subject.space(lab, limits.memory_bytes - floor.memory_bytes)
        most_idle, cores = self._floor + limits.max_idle, self._machine["usable_cores"]
        goal = Goal(subject.step_s, most_idle, limits.memory_bytes, cores, subject.gpus)
        return Search(self._space, goal, measurer)

    def _explain(self, lab: Lab, measurer: Measurer) -> None:
        search, given = self._search, self._subject.given
        if not search or not (choice := self._choice(search)):
            return
        if not choice.fed:
            self._note_a_ceiling(search, choice)
            try:
                self._stages = self._subject.stages(lab)
            except JobFailed as failure:
                self._subject.notes.append(f"The stages could not be timed: {failure}.")
        if given and self._subject.step_s:
            reading = search.trials[given][-1] if given in search.trials else None
            reading = reading or measurer(given, "as given")
            self._given = None if reading.failure else reading

    def _note_a_ceiling(self, search: Search, choice: Choice) -> None:
        most, best = max(each.parallel for each in self._space), search.best()
        has_cores = choice.cores_busy < _CORES_TO_SPARE * search.goal.cores
        if best and best[0].parallel == most > search.goal.cores and has_cores:
            self._subject.notes.append(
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
            code=self._subject.code(setting),
            fed=is_fed,
            confirmed=setting == search.confirmed,
            samples_per_s=reading.samples_per_s,
            idle_fraction=reading.idle_fraction if best and self._subject.step_s else None,
            peak_memory_bytes=reading.memory_bytes,
            cache_bytes=self._subject.cache_bytes(setting),
            cores_busy=reading.cores_busy,
        )

    def _cores_needed(self, choice: Choice | None) -> float | None:
        """If each batch went on taking the CPU time that it took in the choice's trial."""
        if not choice or choice.fed or choice.idle_fraction is None:
            return None
        return choice.cores_busy / (1 - choice.idle_fraction)

    def _trial(self, run: Run, goal: Goal) -> Trial:
        reading = run.reading
        if reading.failure:
            return Trial(run.setting.label, run.kind, "failed", run.seconds, reading.failure)
        if not goal.fits(reading):
            verdict = "over memory"
        elif not goal.step_s:
            verdict = "flat out"
        elif run.kind == "probe":
            verdict = "in reach" if goal.is_in_reach(reading.steps_per_s) else "too slow"
        else:
            verdict = "fed" if goal.is_met(reading) else "not fed"
        return Trial(
            run.setting.label,
            run.kind,
            verdict,
            run.seconds,
            samples_per_s=reading.samples_per_s,
            idle_fraction=reading.idle_fraction if goal.step_s and run.kind != "probe" else None,
            peak_memory_bytes=reading.memory_bytes,
            cores_busy=reading.cores_busy,
            timed_steps=reading.timed_steps,
        )
