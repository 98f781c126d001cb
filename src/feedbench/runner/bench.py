"""What every stage of a comparison works with."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from feedbench.data.source import FileSource
from feedbench.names import DEFAULT_BUDGET_S
from feedbench.runner import job
from feedbench.runner.candidate import Candidate
from feedbench.runner.children import Children, Finished, JobFailed, Outcome
from feedbench.runner.request import Request
from feedbench.workloads.workload import Workload


@dataclass(frozen=True)
class Bench:
    request: Request
    candidates: list[Candidate]
    children: Children
    scratch: Path
    began: float
    progress: Callable[[str], None]

    @property
    def running(self) -> list[Candidate]:
        return [each for each in self.candidates if not each.missing and not each.failure]

    @property
    def seconds_left(self) -> float:
        return self.began + (self.request.budget_s or DEFAULT_BUDGET_S) - monotonic()

    def store(self, work: Workload, name: str) -> Path:
        """Hands a workload to the jobs. A file that cannot be read stops the run here, by name."""
        if isinstance(work.source, FileSource):
            work.source.headers()
            _read_once(work.source)
        return job.store(work, self.scratch / f"{name}.pickle")

    def run(
        self, title: str, work: job.Job[Outcome], candidate: Candidate, processes: int = 1
    ) -> Finished[Outcome]:
        self.progress(title)
        deadline = self.began + (self.request.budget_s or math.inf)
        return self.children.run(title, work, candidate.modules, processes, deadline)


def _read_once(source: FileSource) -> None:
    """Or the first row would pay for the disk, and the later ones find the page cache warm."""
    for path in set(source.paths):
        Path(path).read_bytes()


@contextmanager
def failing(*candidates: Candidate) -> Iterator[None]:
    """A job that fails in here takes these candidates out of the run, and nothing else."""
    try:
        yield
    except JobFailed as failure:
        for candidate in candidates:
            candidate.failure = str(failure)
