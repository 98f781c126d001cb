"""What every stage of a comparison works with."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from time import monotonic
from typing import Any

from feedbench.commands.compare.candidate import Candidate
from feedbench.commands.compare.cluster import leading
from feedbench.commands.compare.cluster.orders import JOBS, Order
from feedbench.commands.compare.cluster.team import Team
from feedbench.commands.compare.jobs.rigs.base import Setup, Watch
from feedbench.commands.compare.plan import EpochPlan
from feedbench.commands.compare.request import Request
from feedbench.devices.choice import DeviceSpec
from feedbench.jobs import job, run_directory
from feedbench.jobs.runner import Children, Finished, JobFailed, Outcome
from feedbench.names import DEFAULT_BUDGET_S
from feedbench.workloads.workload import Workload


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Bench:
    request: Request
    candidates: list[Candidate]
    children: Children
    scratch: Path
    began: float
    progress: Callable[[str], None]
    team: Team | None
    _sized: dict[tuple[int, int], tuple[Workload, Path]] = field(default_factory=dict)
    _numbers: Iterator[int] = field(default_factory=count)

    @property
    def running(self) -> list[Candidate]:
        return [each for each in self.candidates if not each.missing and not each.failure]

    @property
    def seconds_left(self) -> float:
        return self.began + (self.request.budget_s or DEFAULT_BUDGET_S) - monotonic()

    def store(self, work: Workload, name: str) -> Path:
        """Hands a workload to the jobs."""
        return job.store(work, self.scratch / f"{name}.pickle")

    def sized(self, epoch: EpochPlan) -> tuple[Workload, Path]:
        """The workload for such epochs, and where it is stored."""
        if (key := (epoch.gpus, epoch.samples)) not in self._sized:
            work = self.request.screen.sized(self.request.work_on(epoch.gpus), epoch.samples)
            self._sized[key] = work, self.store(work, f"sized-{len(self._sized)}")
        return self._sized[key]

    def run(
        self,
        title: str,
        work: job.Job[Outcome],
        candidate: Candidate,
        processes: int = 1,
        stop_if: Callable[[], None] = lambda: None,
    ) -> Finished[Outcome]:
        """On this host. `stop_if` ends the job by raising."""

        def stop_if_due() -> None:
            if self.request.budget_s and self.seconds_left <= 0:
                raise OutOfTime
            if self.team:
                self.team.check()
            stop_if()

        self.progress(title)
        return self.children.run(title, work, candidate.imports, processes, stop_if_due)

    def run_row(
        self,
        title: str,
        job_name: str,
        candidate: Candidate,
        epoch: EpochPlan,
        device: DeviceSpec | None = None,
        watch: Watch | None = None,
    ) -> Finished[Any]:
        """On all the row's replicas, wherever they are."""
        device = device or self.request.device_on(epoch.gpus)
        order = Order(job_name, candidate.label, epoch, device, next(self._numbers))
        own_share = self.share_of(title, order, candidate, watch)
        if self.team and epoch.gpus > 1:
            return leading.run_on_ranks(self.team, epoch.gpus, order, own_share)
        return own_share(lambda: None)

    def share_of(
        self, title: str, order: Order, candidate: Candidate, watch: Watch | None = None
    ) -> leading.Share:
        """Does whatever is slow before this launch's part of a job can start."""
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
        self.children.prepare([candidate.imports])
        work = JOBS[order.job](setup)
        return lambda stop_if: self.run(title, work, candidate, setup.processes, stop_if)


@contextmanager
def opened(
    request: Request,
    candidates: list[Candidate],
    log: Path,
    began: float,
    progress: Callable[[str], None],
    team: Team | None,
) -> Iterator[Bench]:
    with run_directory.opened(request.cache_directories) as place:
        children = place.children(log, request.timeout_s, hide_gpus=request.device.kind != "cuda")
        yield Bench(request, candidates, children, place.scratch, began, progress, team)


@contextmanager
def failing(*candidates: Candidate) -> Iterator[None]:
    """A job that fails in here takes these candidates out of the run, and nothing else."""
    try:
        yield
    except JobFailed as failure:
        for candidate in candidates:
            candidate.failure = str(failure)
