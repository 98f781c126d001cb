"""One comparison from start to end, with its result saved as it grows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from time import monotonic

from feedbench import frameworks
from feedbench.commands.compare import cautions
from feedbench.commands.compare.candidate import Candidate, candidate_for
from feedbench.commands.compare.cluster import agreement
from feedbench.commands.compare.cluster.team import Team
from feedbench.commands.compare.conclusion import conclude
from feedbench.commands.compare.jobs.rigs.base import Watch
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import Result
from feedbench.commands.compare.rows import capacity, data
from feedbench.commands.compare.rows.rows import outcome
from feedbench.commands.compare.session import Bench, OutOfTime, opened
from feedbench.commands.compare.stages import checking, explaining, timing
from feedbench.errors import RankLost
from feedbench.jobs import run_directory, run_files
from feedbench.jobs.host_load import Neighbours
from feedbench.names import DEFAULT_BUDGET_S
from feedbench.pipelines._registry import PipelineSpec
from feedbench.units import plural
from feedbench.workloads.workload import Workload


class Comparison:
    explains = True  # whether it runs the side jobs
    shows_every_epoch = False

    def __init__(self, request: Request, began: float, team: Team | None = None) -> None:
        self.request, self.began, self._created = request, began, datetime.now(UTC)
        self.log, self.saved = run_files.new(self._created)
        self._team, self._hosts = team, team.hosts if team else []
        self._candidates = [self._candidate(spec) for spec in request.specs]
        self._sized: dict[EpochPlan, Workload] = {}
        self._warnings = [*cautions.notices(request), *cautions.of_request(request, self._hosts)]
        self._capacities: dict[str, capacity.Capacity] = {}
        self._finished = self._was_crowded = False
        self._lost: str | None = None

    def run(self, progress: Callable[[str], None]) -> Result:
        with run_files.kept_at_the_end(self.result, self.saved):
            self._run(progress)
        return self.result()

    def result(self) -> Result:
        """What is known so far."""
        request, work = self.request, self.request.work
        budget_s = request.budget_s or DEFAULT_BUDGET_S
        why_unrun = self._lost or "the run was stopped first"
        if self._finished:
            why_unrun = f"the time budget of {budget_s:g} s ran out first. Raise --budget"
        sized = {epoch.gpus: each for epoch, each in self._sized.items()}
        rows, findings, kernel_problems = outcome(
            request,
            self._candidates,
            sized,
            self._hosts,
            why_unrun,
            self._capacities,
            is_profiled=self.explains and request.device.kind == "cuda",
        )
        devices = {gpus: asdict(request.device_on(gpus)) for gpus in request.gpus}
        return Result(
            created=self._created.isoformat(timespec="seconds"),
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
                "pythons": {
                    name: {"path": python.executable, "versions": dict(python.versions)}
                    for name, python in request.pythons.items()
                    if python.executable
                },
                "engine": request.launch and request.launch.engine,
                "hosts": list(self._hosts),
                "lost": self._lost,
                "hands_over_in_step": True,
                "kernel_problems": kernel_problems,
            },
            epochs=[asdict(epoch) for epoch in self._sized],
            rows=rows,
            findings=findings,
            warnings=[*cautions.of_kernels(kernel_problems or []), *self._warnings],
            conclusion=conclude(rows, devices, trusts_idle=not kernel_problems),
        )

    def _run(self, progress: Callable[[str], None]) -> None:
        request, team, neighbours = self.request, self._team, Neighbours()
        try:
            with (
                opened(request, self._candidates, self.log, self.began, progress, team) as bench,
                suppress(OutOfTime),
            ):
                self._stages(bench)
            self._finished = True
            if not team:  # whose other ranks are no strangers
                self._was_crowded = bool(caution := neighbours.caution())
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

    def _stages(self, bench: Bench) -> None:
        warn = self._warnings.append
        if bench.team:
            agreement.require_same_terms(bench.team, self.request)
        checking.check_candidates(bench)
        if bench.team:
            agreement.add_verdicts_of_others(bench.team, self._candidates, self.request.gpus[-1])
        self._add_synthetic_rows(bench)
        bench.children.prepare([each.imports for each in bench.running])
        if not bench.running:
            return
        other_rounds = self.explains * explaining.rounds(self.request)
        planned = timing.planned_epochs(
            bench, other_rounds, warn, shows_every_epoch=self.shows_every_epoch
        )
        epochs = [self._prepared(bench, epoch) for epoch in planned]
        self._warnings += cautions.of_epochs(self.request, epochs)
        if any(epoch.extent == "subset" for epoch in epochs):
            self._weigh_caches()

        def after_each() -> None:
            if not bench.team:  # whose ranks on this host are runs too
                run_directory.warn_unless_alone(bench.scratch, self._warnings)
            self._after_repeat()

        for finished in timing.time_in_turns(bench, epochs, self._watch, warn, after_each):
            # After the first round, so that a short budget costs a repeat instead.
            if self.explains and finished == 0:
                explaining.explain(bench, epochs)

    def _prepared(self, bench: Bench, epoch: EpochPlan) -> EpochPlan:
        bench.progress(f"Preparing the data for {plural(epoch.gpus, 'replica')}")
        self._sized[epoch] = bench.sized(epoch)[0]
        return epoch

    def _watch(self, bench: Bench, candidate: Candidate, epoch: EpochPlan) -> Watch | None:
        return None

    def _after_repeat(self) -> None:
        run_files.keep(self.result, self.saved)

    def _weigh_caches(self) -> None:
        self._capacities = capacity.of_caches(self.request, self._hosts)

    def _candidate(self, spec: PipelineSpec) -> Candidate:
        return candidate_for(spec, self.request)

    def _add_synthetic_rows(self, bench: Bench) -> None:
        if self.request.device.step_ms == 0:  # flat out there is no ceiling
            return
        used = {candidate.framework for candidate in bench.running}
        in_order = [name for name in (*frameworks.FOR_MODELS, None) if name in used]
        self._candidates += [candidate_for(None, self.request, name) for name in in_order]
