"""Runs a comparison from start to end, and makes its Result."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from time import monotonic

from feedbench import frameworks
from feedbench.commands.compare import rules
from feedbench.commands.compare.candidate import Candidate, candidate_for
from feedbench.commands.compare.cluster.team import Team
from feedbench.commands.compare.conclusion import conclude
from feedbench.commands.compare.dispatch import Dispatcher
from feedbench.commands.compare.jobs.rigs.base import CacheOptions
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request, checked_request
from feedbench.commands.compare.result import Result
from feedbench.commands.compare.rows import data
from feedbench.commands.compare.rows.build import tabulate
from feedbench.commands.compare.stages import checking, ranks, timing
from feedbench.commands.compare.views.setting import banner
from feedbench.errors import RankLost
from feedbench.jobs import pythons, runner
from feedbench.jobs.host_load import HostLoad
from feedbench.jobs.run import CommandRun
from feedbench.jobs.runner import OutOfTime, Progress
from feedbench.names import DEFAULT_BUDGET_S, DEFAULT_TIMEOUT_S
from feedbench.pipelines._registry import PipelineSpec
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
    return Comparison(checked_request(**locals()), monotonic()).run()


class Comparison(CommandRun[Result]):
    """One run of `compare`. The run of `cache` builds on it, through the methods at its end."""

    runs_side_jobs, shows_every_epoch = True, False

    def __init__(self, request: Request, began: float, team: Team | None = None) -> None:
        super().__init__(began)
        self.request, self.notices = request, rules.notices(request)
        self.heading = banner(vars(request.device), request.machine)
        self._team, self._hosts = team, team.hosts if team else []
        self._candidates = [self._candidate(spec) for spec in request.specs]
        self._sized: dict[EpochPlan, Workload] = {}
        self._warnings = [*self.notices, *rules.request_warnings(request, self._hosts)]
        self._capacities: dict[str, data.Capacity] = {}
        self._finished = self._was_crowded = False
        self._lost: str | None = None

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
            self._capacities,
            is_profiled=self.runs_side_jobs and request.device.kind == "cuda",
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
        warn = self._warnings.append
        if dispatcher.team:
            ranks.require_same_terms(dispatcher.team, self.request)
        checking.check_candidates(dispatcher)
        if dispatcher.team:
            ranks.add_verdicts_of_others(dispatcher.team, self._candidates, self.request.gpus[-1])
        self._add_synthetic_rows(dispatcher)
        dispatcher.runner.prepare([each.server for each in dispatcher.running])
        if not dispatcher.running:
            return
        other_rounds = self.runs_side_jobs * timing.side_rounds(self.request)
        planned = timing.planned_epochs(
            dispatcher, other_rounds, warn, shows_every_epoch=self.shows_every_epoch
        )
        epochs = [self._prepared(dispatcher, epoch) for epoch in planned]
        self._warnings += rules.epoch_warnings(self.request, epochs)
        if any(epoch.extent == "subset" for epoch in epochs):
            self._weigh_caches()

        def after_each() -> None:
            if not dispatcher.team:  # whose ranks on this host are runs too
                dispatcher.runner.warn_unless_alone(self._warnings)
            self._after_repeat()

        for finished in timing.time_in_turns(dispatcher, epochs, self._watch, warn, after_each):
            # After the first round, so that a short budget costs a repeat instead.
            if self.runs_side_jobs and finished == 0:
                timing.run_side_jobs(dispatcher, epochs)

    def _prepared(self, dispatcher: Dispatcher, epoch: EpochPlan) -> EpochPlan:
        """Makes the data for such epochs ready, and returns the plan that will be run."""
        dispatcher.runner.progress(f"Preparing the data for {plural(epoch.gpus, 'replica')}")
        self._sized[epoch] = dispatcher.sized(epoch)[0]
        return epoch

    def _watch(
        self, dispatcher: Dispatcher, candidate: Candidate, epoch: EpochPlan
    ) -> CacheOptions | None:
        return None

    def _after_repeat(self) -> None:
        self.save()

    def _weigh_caches(self) -> None:
        self._capacities = data.cache_capacities(self.request, self._hosts)

    def _candidate(self, spec: PipelineSpec) -> Candidate:
        return candidate_for(spec, self.request)

    def _add_synthetic_rows(self, dispatcher: Dispatcher) -> None:
        if self.request.device.step_ms == 0:  # flat out there is no ceiling
            return
        used = {candidate.framework for candidate in dispatcher.running}
        in_order = [name for name in (*frameworks.FOR_MODELS, None) if name in used]
        self._candidates += [candidate_for(None, self.request, name) for name in in_order]
