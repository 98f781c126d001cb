"""Where a tuning's jobs run, and until when."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

from feedbench.commands.compare.session import OutOfTime
from feedbench.jobs import job, run_directory
from feedbench.jobs.runner import Children, Finished, Outcome
from feedbench.jobs.server_handle import Imports


@dataclass
class Lab:
    children: Children
    scratch: Path
    deadline: float
    progress: Callable[[str], None]

    def run(
        self, title: str, work: job.Job[Outcome], imports: Imports, processes: int = 1
    ) -> Finished[Outcome]:
        self.require_time(0)
        self.progress(title)
        return self.children.run(title, work, imports, processes, lambda: self.require_time(0))

    def require_time(self, seconds: float) -> None:
        if monotonic() + seconds >= self.deadline:
            raise OutOfTime


@contextmanager
def opened(
    log: Path,
    deadline: float,
    timeout_s: float,
    progress: Callable[[str], None],
    cache_directories: Sequence[Path],
) -> Iterator[Lab]:
    with run_directory.opened(cache_directories) as place:
        yield Lab(place.children(log, timeout_s, hide_gpus=True), place.scratch, deadline, progress)
