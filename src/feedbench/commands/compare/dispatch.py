"""The Dispatcher turns a comparison's rows into jobs, on this host or on every rank."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.commands.compare.candidate import Candidate
from feedbench.commands.compare.cluster.messages import JOBS, Order
from feedbench.commands.compare.cluster.team import Share, Team
from feedbench.commands.compare.jobs.rigs.base import CacheOptions, Setup
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request
from feedbench.devices.choice import DeviceSpec
from feedbench.jobs import job
from feedbench.jobs.runner import Finished, JobFailed, Outcome, Runner, StopIf
from feedbench.names import DEFAULT_BUDGET_S
from feedbench.workloads.workload import Workload


class Dispatcher:
    """Gives each stage the request and its candidates, and runs their jobs."""

    def __init__(
        self,
        request: Request,
        candidates: list[Candidate],
        runner: Runner,
        began: float,
        team: Team | None,
    ) -> None:
        self.request, self.candidates, self.runner, self.team = request, candidates, runner, team
        self._end = began + (request.budget_s or DEFAULT_BUDGET_S)
        if request.budget_s:  # the default budget only guides the plan
            runner.deadline = self._end
        self._sized: dict[tuple[int, int], tuple[Workload, Path]] = {}
        self._numbers = count()

    @property
    def running(self) -> list[Candidate]:
        return [each for each in self.candidates if not each.missing and not each.failure]

    @property
    def seconds_left(self) -> float:
        return self._end - monotonic()

    def sized(self, epoch: EpochPlan) -> tuple[Workload, Path]:
        """Returns the workload for such epochs, and where it is stored for the jobs."""
        if (key := (epoch.gpus, epoch.samples)) not in self._sized:
            work = self.request.screen.sized(self.request.work_on(epoch.gpus), epoch.samples)
            self._sized[key] = work, self.runner.store(work, f"sized-{len(self._sized)}")
        return self._sized[key]

    def run(
        self,
        title: str,
        work: job.Job[Outcome],
        candidate: Candidate,
        processes: int = 1,
        stop_if: StopIf = lambda: None,
    ) -> Finished[Outcome]:
        """Runs a job in the candidate's Python, on this host, for as long as no rank is lost."""

        def check() -> None:
            if self.team:
                self.team.check()
            stop_if()

        return self.runner.run(title, work, candidate.server, processes, check)

    def run_row(
        self,
        title: str,
        job_name: str,
        candidate: Candidate,
        epoch: EpochPlan,
        device: DeviceSpec | None = None,
        watch: CacheOptions | None = None,
    ) -> Finished[Any]:
        """Runs one of JOBS on all the row's replicas, wherever they are."""
        device = device or self.request.device_on(epoch.gpus)
        order = Order(job_name, candidate.label, epoch, device, next(self._numbers))
        own_share = self.share_of(title, order, candidate, watch)
        if self.team and epoch.gpus > 1:
            return self.team.lead_job(epoch.gpus, order, own_share)
        return own_share(lambda: None)

    def share_of(
        self, title: str, order: Order, candidate: Candidate, watch: CacheOptions | None = None
    ) -> Share:
        """Does whatever is slow first, and returns a function that runs this launch's part."""
        world, launch = order.epoch.gpus, self.request.launch
        setup = Setup(
            candidate.spec,
            candidate.framework,
            candidate.hands_over,
            bool(candidate.checked and candidate.checked.uses_session),
            self.sized(order.epoch)[1],
            order.device,
            world,
            order.epoch.steps,
            order.epoch.timed_epochs,
            watch,
            launch.peers(world, order.number) if launch and world > 1 else None,
            self.request.cold,
        )
        self.runner.prepare([candidate.server])
        work = JOBS[order.job](setup)
        return lambda stop_if: self.run(title, work, candidate, setup.processes, stop_if)


@contextmanager
def failing(*candidates: Candidate) -> Iterator[None]:
    """Takes these candidates out of the run, and nothing else, if a job fails in the block."""
    try:
        yield
    except JobFailed as failure:
        for candidate in candidates:
            candidate.failure = str(failure)
