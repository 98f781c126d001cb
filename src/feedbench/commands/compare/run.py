"""Runs a comparison from start to end, and makes its Result."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from time import monotonic

from feedbench import frameworks
from feedbench.commands.compare import rules
from feedbench.commands.compare.candidate import candidate_for
from feedbench.commands.compare.cluster.team import Team
from feedbench.commands.compare.conclusion import conclude
from feedbench.commands.compare.dispatch import Dispatcher
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import Result, Storage
from feedbench.commands.compare.rows import data, streams
from feedbench.commands.compare.rows.build import tabulate
from feedbench.commands.compare.stages import checking, ranks, timing
from feedbench.commands.compare.views.setting import banner
from feedbench.errors import RankLost
from feedbench.jobs import pythons, runner
from feedbench.jobs.host_load import HostLoad
from feedbench.jobs.run import CommandRun
from feedbench.jobs.runner import JobFailed, OutOfTime, Progress
from feedbench.names import DEFAULT_BUDGET_S, DEFAULT_REPEATS, DEFAULT_TIMEOUT_S
from feedbench.units import plural
from feedbench.workloads.workload import Workload


def compare(
    work: Workload,
    pipelines: Iterable[str] | None = None,
    *,
    gpus: int | Iterable[int] = 1,
    device: str | None = None,
    step_ms: float | None = None,
    epochs: int | None = None,
    repeats: int | None = None,
    budget_s: float | None = None,
    timeout_s: float = DEFAULT_TIMEOUT_S,
    tile: bool = True,
    in_flight: int = 1,
    global_batch: int | None = None,
    framework: str | None = None,
    tensorflow_python: str | os.PathLike[str] | None = None,
    torch_python: str | os.PathLike[str] | None = None,
    cold: bool = False,
    xla: bool = False,
    step_from: str | os.PathLike[str] | None = None,
) -> Result:
    """Checks that the pipelines deliver the same data, then times each on the same model.

    The arguments are the options of `feedbench compare`. A pipeline that fails or differs is a
    row with that status, not an exception.
    """
    return Comparison(Request(**locals()), monotonic()).run()


class Comparison(CommandRun[Result]):
    """One run of `compare`. The run of `cache` builds on it."""

    # Only a race has synthetic rows, side jobs and a check that each cache could hold the whole
    # source. It also leaves untimed the epochs in which a cache settles.
    is_race = True

    def __init__(self, request: Request, began: float, team: Team | None = None) -> None:
        super().__init__(began)
        self.request, self.notices = request, rules.notices(request)
        self.heading = banner(vars(request.device), request.machine)
        self._team, self._hosts = team, team.hosts if team else []
        self._candidates = [candidate_for(spec, request) for spec in request.specs]
        self._sized: dict[EpochPlan, Workload] = {}
        self._warnings = [*self.notices, *rules.request_warnings(request, self._hosts)]
        self._finished = self._was_crowded = False
        self._lost: str | None = None
        self._storage: Storage | None = None

    def has_failed(self, result: Result) -> bool:
        statuses = {row.status for row in result.rows}
        return bool(statuses & {"failed", "different"}) or "ok" not in statuses

    def result(self) -> Result:
        request, work = self.request, self.request.work
        budget_s = request.budget_s or DEFAULT_BUDGET_S
        why_unrun = self._lost or "the run was stopped first"
        if self._finished:
            why_unrun = f"the time budget of {budget_s:g} s ran out first. Raise --budget"
        sized = {epoch.gpus: each for epoch, each in self._sized.items()}
        rows, findings, kernel_problems = tabulate(
            request,
            self._candidates,
            sized,
            self._hosts,
            why_unrun,
            self._storage,
            is_race=self.is_race,
        )
        devices = {gpus: asdict(request.device_on(gpus)) for gpus in request.gpus}
        return Result(
            created=self.created,
            workload=data.described(work, request.screen, sized.values()),
            device=devices[1],
            machine=request.machine,
            run={
                "finished": self._finished,
                "host_was_busy": self._was_crowded,
                "elapsed_s": monotonic() - self.began,
                "budget_s": budget_s,
                "log": str(self.log),
                "cache_state": "empty",
                "cold": request.cold,
                "xla": work.model.xla,
                "scaling": "strong" if request.is_strong else "weak",
                "framework": request.framework,
                "pythons": pythons.described(request.pythons),
                "engine": request.launch and request.launch.engine,
                "hosts": list(self._hosts),
                "lost": self._lost,
                "hands_over_in_step": True,
                "kernel_problems": kernel_problems,
            },
            epochs=[asdict(epoch) for epoch in self._sized],
            rows=rows,
            findings=findings,
            warnings=[*rules.kernel_warnings(kernel_problems or []), *self._warnings],
            conclusion=conclude(rows, devices, trusts_idle=not kernel_problems),
            storage=self._storage,
        )

    def _measure(self, progress: Progress) -> None:
        request, team, load = self.request, self._team, HostLoad()
        opened = runner.opened(self.log, request.timeout_s, progress, request.cache_directories)
        try:
            with opened as own_runner, suppress(OutOfTime):
                self._stages(Dispatcher(request, self._candidates, own_runner, self.began, team))
            self._finished = True
            if not team:  # whose other ranks are no strangers
                self._was_crowded = bool(caution := load.warnings())
                self._warnings += caution
        except RankLost as lost:
            self._lost = str(lost)
            raise
        except KeyboardInterrupt:
            # When a rank dies, torchrun stops the others on its host.
            self._lost = team.lost() if team else None
            if self._lost:
                raise RankLost(self._lost) from None
            raise

    def _stages(self, dispatcher: Dispatcher) -> None:
        request, team = self.request, self._team
        if team:
            ranks.require_same_terms(team, request)
        checking.check_candidates(dispatcher)
        if team:
            ranks.add_verdicts_of_others(team, self._candidates, request.gpus[-1])
        if self.is_race and request.device.step_ms != 0:  # flat out there is no ceiling
            used = {candidate.framework for candidate in dispatcher.running}
            in_order = [name for name in (*frameworks.FOR_MODELS, None) if name in used]
            self._candidates += [candidate_for(None, request, name) for name in in_order]
        dispatcher.runner.prepare([each.server for each in dispatcher.running])
        if not dispatcher.running:
            return
        planned = timing.planned_epochs(dispatcher, is_race=self.is_race)
        costs = [each.cost for each in dispatcher.running if each.cost]
        self._warnings += rules.epoch_warnings(request, planned, costs)
        for epoch in planned:
            self._prepare(dispatcher, epoch)
        if self.is_race and any(epoch.extent == "subset" for epoch in planned):
            data.weigh_caches(request, self._candidates, self._hosts)
        self._time_in_turns(dispatcher, list(self._sized))

    def _prepare(self, dispatcher: Dispatcher, epoch: EpochPlan) -> None:
        dispatcher.runner.progress(f"Preparing the data for {plural(epoch.gpus, 'replica')}")
        self._sized[epoch] = dispatcher.sized(epoch)[0]

    def _time_in_turns(self, dispatcher: Dispatcher, epochs: list[EpochPlan]) -> None:
        """Runs one repeat of every row in each round, and saves the result after each."""
        repeats = self.request.repeats or DEFAULT_REPEATS
        may_cut = self.request.repeats is None or self.request.budget_s is not None
        for done in range(repeats):
            due = timing.rows_due(dispatcher, epochs)
            if done and may_cut and sum(runs.last_s for *_, runs in due) > dispatcher.seconds_left:
                self._warnings.append(
                    f"The time budget allowed {done} of {repeats} repeats. Raise --budget for more."
                )
                return
            for number, (candidate, epoch, runs) in enumerate(due, start=1):
                place = f"Repeat {done + 1} of {repeats}, row {number} of {len(due)}"
                title = f"{place}: {candidate.label} on {epoch.gpus}"
                try:
                    timing.run_repeat(dispatcher, title, candidate, epoch)
                except JobFailed as failure:
                    runs.failure = str(failure)
                if not self._team:  # whose ranks on this host are runs too
                    dispatcher.runner.warn_unless_alone(self._warnings)
                self.save()
            if self.is_race and not done:  # early, so that a short budget costs a repeat instead
                timing.run_side_jobs(dispatcher, epochs)
                self._time_storage(dispatcher, epochs[-1])

    def _time_storage(self, dispatcher: Dispatcher, epoch: EpochPlan) -> None:
        source = self.request.work.source
        if source.is_remote and (rows := streams.to_explain(self.result().rows, source)):
            try:
                self._storage = timing.of_storage(dispatcher, rows, epoch)
            except JobFailed as failure:
                self._warnings.append(f"The storage could not be timed by itself: {failure}.")
