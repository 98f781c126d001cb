"""The Runner starts jobs, watches them, ends them at the deadline, and names any fault."""

import math
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Generic, TypeVar

from feedbench import home
from feedbench.jobs import interrupts, job
from feedbench.jobs.processes import SHARED_MEMORY, Watchdog
from feedbench.jobs.server_handle import MARK, Server, ServerSpec, ending
from feedbench.machine import memory
from feedbench.report import masking
from feedbench.units import size_text

Outcome = TypeVar("Outcome")
Progress = Callable[[str], None]  # is given the title of each piece of work as it starts
StopIf = Callable[[], None]  # is called now and then during a job, and ends it by raising

_OF_A_RUN = "-run"
_NOT_ALONE = (
    "Warning: another feedbench run was using this host at the same time, and each slows the "
    "other. For figures that you mean to keep, run one at a time."
)
_WATCH_S, _TELL_S = 0.25, 10
_SUSPICIOUS_S = 2.0  # of silence, after which the log is read for a cause
_LOG_TAIL_BYTES = 1 << 16
_NO_SHARED_MEMORY = re.compile(
    rb"(shared memory|/dev/shm|</torch_).*no space left|(insufficient|out of) shared memory"
    rb"|SemLock\(.*\n(.*\n)?OSError: \[Errno (28|30)\]",
    re.IGNORECASE,
)


class JobFailed(Exception):
    """A job crashed, raised or hung. The message is the cause."""


class OutOfTime(Exception):
    """The deadline has come, or would come before the work could end."""


@dataclass(frozen=True)
class Finished(Generic[Outcome]):
    """What a job's processes returned, and what it took."""

    outcomes: list[Outcome]  # one for each process
    untimed_peak_bytes: int
    seconds: float
    apart: bool = False  # whether the processes may be on different hosts, with their own clocks


def no_progress(title: str) -> None:
    """Shows nothing, as a call of the library does."""


class Runner:
    """Runs one run's jobs, one at a time, with their output in its log. `opened` makes one."""

    def __init__(
        self, scratch: Path, temporary: Path, log: Path, timeout_s: float, progress: Progress
    ) -> None:
        self.scratch, self.progress = scratch, progress
        self.deadline = math.inf  # on the monotonic clock
        self._log, self._timeout_s, self._logged_before_job = log, timeout_s, 0
        self._variables = {
            MARK: str(scratch),
            "TMPDIR": str(temporary),  # apart from `scratch`, since a socket's path must be short
            "FEEDBENCH_HOME": str(home.root()),  # a stand-in for it depends on TMPDIR
            "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # or macOS aborts a forked job
        }
        self._servers: dict[ServerSpec, Server] = {}

    def store(self, value: object, name: str) -> Path:
        """Pickles a value once for all the jobs that need it, and returns its path."""
        return job.store(value, self.scratch / f"{name}.pickle")

    def require_time(self, seconds: float = 0) -> None:
        """Raises OutOfTime unless more than `seconds` are left before the deadline."""
        if monotonic() + seconds >= self.deadline:
            raise OutOfTime("the time budget ran out first. Raise --budget")

    def warn_unless_alone(self, warnings: list[str]) -> None:
        """Adds a warning, once, if another run with the same home is under way."""
        others = set(home.living_scratch(self.scratch.parent, _OF_A_RUN)) - {self.scratch}
        if others and _NOT_ALONE not in warnings:
            warnings.append(_NOT_ALONE)

    def prepare(self, wanted: Iterable[ServerSpec]) -> None:
        """Starts these fork servers side by side, and returns when all have done their imports."""
        for spec in wanted:
            if spec in self._servers and self._servers[spec].has_died():
                self._servers.pop(spec).close()
            if spec not in self._servers:
                environment = job_environment(hide_gpus=not spec.on_gpu) | self._variables
                with interrupts.put_off():
                    self._servers[spec] = Server(spec, self._log, environment)
        for server in self._servers.values():
            server.await_imports()

    def run(
        self,
        title: str,
        work: job.Job[Outcome],
        spec: ServerSpec,
        processes: int = 1,
        stop_if: StopIf = lambda: None,
    ) -> Finished[Outcome]:
        """Runs a job in new processes, and returns their outcomes or raises JobFailed."""

        def stop_if_due() -> None:
            self.require_time()
            stop_if()

        stop_if_due()
        self.progress(title)
        self.prepare([spec])
        server = self._servers[spec]
        if server.import_failure:
            raise JobFailed(server.import_failure)
        with self._log.open("a", errors="backslashreplace") as log:
            log.write(f"\n==== {masking.of_text(title)}\n")
        self._logged_before_job = self._log.stat().st_size
        began, folder = monotonic(), Path(tempfile.mkdtemp(dir=self.scratch))
        job.store(work, job.job_file(folder))
        try:
            codes, peak = self._watch(title, server, folder, processes, stop_if_due)
            outcomes: list[Outcome] = _outcomes(folder, codes)
        except (EOFError, ConnectionError) as error:
            server.close()
            del self._servers[spec]
            cause = ending(server.process.returncode)
            raise JobFailed(f"the process that starts its runs {cause}") from error
        except JobFailed as failure:
            if self._lacks_shared_memory():
                raise JobFailed(_shared_memory_advice()) from failure
            raise
        shutil.rmtree(folder)
        return Finished(outcomes, peak, monotonic() - began)

    def close(self) -> None:
        for server in self._servers.values():
            server.connection.close()
        while self._servers:
            self._servers.popitem()[1].close()

    def _watch(
        self, title: str, server: Server, folder: Path, processes: int, stop_if: StopIf
    ) -> tuple[list[int | None], int]:
        """Starts the job, and returns its exit codes and its peak memory while untimed."""
        heartbeat, peak, told_at = job.Heartbeat.of(folder), 0, -math.inf
        heartbeat.beat()
        server.connection.send((folder, processes))
        while not server.connection.poll(_WATCH_S):
            try:
                stop_if()
                self._require_progress(server, heartbeat)
            except Exception:
                server.stop_job()
                raise
            if (activity := heartbeat.take_activity()) and monotonic() > told_at + _TELL_S:
                self.progress(f"{title}: {activity}")
                told_at = monotonic()
            # Reading PSS walks the page tables, which would disturb a timed step.
            if not heartbeat.timing:
                peak = max(peak, memory.tree_bytes(server.process.pid))
        return server.connection.recv(), peak

    def _require_progress(self, server: Server, heartbeat: job.Heartbeat) -> None:
        # A worker that cannot send a batch only prints that, and the loop waits for ever.
        if heartbeat.silent_s() > _SUSPICIOUS_S and self._lacks_shared_memory():
            raise JobFailed
        if heartbeat.silent_s() > self._timeout_s:
            server.log_stacks()
            what = "its loader" if heartbeat.is_in_loader else "it"
            raise JobFailed(
                f"{what} hung, with no progress for {self._timeout_s:g} s. The log shows where; "
                "if it is only slow, raise --timeout"
            )

    def _lacks_shared_memory(self) -> bool:
        with self._log.open("rb") as log:
            log.seek(max(self._logged_before_job, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            return bool(_NO_SHARED_MEMORY.search(log.read()))


@contextmanager
def opened(
    log: Path,
    timeout_s: float,
    progress: Progress = no_progress,
    cache_directories: Iterable[Path] = (),
) -> Iterator[Runner]:
    """Gives a Runner, none of whose folders and processes outlasts the block however it ends."""
    undo = ExitStack()
    try:
        with interrupts.put_off():
            scratch = home.new_scratch(suffix=_OF_A_RUN)
            undo.callback(home.remove, scratch)
            temporary, parents = home.new_temporary(), [scratch.parent, *cache_directories]
            undo.callback(Watchdog((MARK, str(scratch)), [scratch, temporary], parents).dismiss)
            runner = Runner(scratch, temporary, log, timeout_s, progress)
            undo.callback(runner.close)
        yield runner
    finally:
        with interrupts.put_off():
            undo.close()


def _shared_memory_advice() -> str:
    size = (
        f" ({size_text(shutil.disk_usage(SHARED_MEMORY).total)})" if SHARED_MEMORY.exists() else ""
    )
    return (
        f"its workers ran out of shared memory in {SHARED_MEMORY}{size}. Enlarge that, as docker "
        "run --shm-size does, or use fewer workers or a smaller batch"
    )


def job_environment(*, hide_gpus: bool) -> dict[str, str]:
    """Returns the environment for a process that starts a framework."""
    if hide_gpus:
        return dict(os.environ, CUDA_VISIBLE_DEVICES="")
    # TensorFlow would otherwise take all of a GPU's memory just to run a check.
    defaults = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        defaults["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # which is how NVML numbers them
    return defaults | os.environ


def _outcomes(folder: Path, codes: list[int | None]) -> list[Outcome]:
    """Returns what each process left, or raises the cause of the first fault."""
    files = [job.outcome_file(folder, process) for process in range(len(codes))]
    # The first fault is the cause: the other replicas fail only because it left them.
    for code, file in zip(codes, files, strict=True):
        if code is not None and not file.exists():
            if number := job.Heartbeat.of(folder).unsaved_errno:
                raise OSError(number, os.strerror(number))
            raise JobFailed(f"its process {ending(code)}")
    outcomes = [job.fetch(file) for file in files if file.exists()]
    if raised := [outcome for outcome in outcomes if isinstance(outcome, job.Raised)]:
        first = min(raised, key=lambda each: each.moment)
        raise (first.kind or JobFailed)(first.cause)
    if len(outcomes) < len(codes):
        raise JobFailed(f"its process {ending(next(code for code in codes if code))}")
    return outcomes
