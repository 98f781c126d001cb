"""The parent's side of its jobs: start them, watch them, and turn any fault into its cause."""

import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Generic, TypeVar

from feedbench import home
from feedbench.errors import FeedbenchError
from feedbench.jobs import interrupts, job
from feedbench.jobs.processes import SHARED_MEMORY
from feedbench.jobs.server_handle import MARK, Imports, Server, ending
from feedbench.machine import memory
from feedbench.report import masking
from feedbench.units import size_text

Outcome = TypeVar("Outcome")

_WATCH_S = 0.25
_SUSPICIOUS_S = 2.0  # of silence, after which the log is read for a cause
_LOG_TAIL_BYTES = 1 << 16
_NO_SHARED_MEMORY = re.compile(
    rb"(shared memory|/dev/shm|</torch_).*no space left|(insufficient|out of) shared memory"
    rb"|SemLock\(.*\n(.*\n)?OSError: \[Errno (28|30)\]",
    re.IGNORECASE,
)


class JobFailed(Exception):
    """The message is the cause."""


@dataclass(frozen=True)
class Finished(Generic[Outcome]):
    outcomes: list[Outcome]  # one for each process
    untimed_peak_bytes: int
    seconds: float
    apart: bool = False  # whether the processes may be on different hosts, with their own clocks


class Children:
    """A fork server for each set of modules. Their output goes to `log`."""

    def __init__(
        self, scratch: Path, temporary: Path, log: Path, timeout_s: float, *, hide_gpus: bool
    ) -> None:
        self._scratch, self._log, self._timeout_s = scratch, log, timeout_s
        self._logged_before_job = 0
        self._environment = job_environment(hide_gpus=hide_gpus) | {
            MARK: str(scratch),
            "TMPDIR": str(temporary),
            "FEEDBENCH_HOME": str(home.root()),  # a stand-in for it depends on TMPDIR
            "OBJC_DISABLE_INITIALIZE_FORK_SAFETY": "YES",  # or macOS aborts a forked job
        }
        self._servers: dict[Imports, Server] = {}

    def prepare(self, wanted: Iterable[Imports]) -> None:
        """Imports side by side, and returns when all is quiet."""
        for imports in wanted:
            if imports in self._servers and self._servers[imports].has_died():
                self._servers.pop(imports).close()
            if imports not in self._servers:
                with interrupts.put_off():
                    self._servers[imports] = Server(imports, self._log, self._environment)
        for server in self._servers.values():
            server.await_imports()

    def run(
        self,
        title: str,
        work: job.Job[Outcome],
        imports: Imports,
        processes: int,
        stop_if: Callable[[], None],
    ) -> Finished[Outcome]:
        """`stop_if` is called now and then, and ends the job by raising."""
        stop_if()
        self.prepare([imports])
        server = self._servers[imports]
        if server.import_failure:
            raise JobFailed(server.import_failure)
        with self._log.open("a", errors="backslashreplace") as log:
            log.write(f"\n==== {masking.of_text(title)}\n")
        self._logged_before_job = self._log.stat().st_size
        began, folder = monotonic(), Path(tempfile.mkdtemp(dir=self._scratch))
        job.store(work, job.job_file(folder))
        try:
            codes, peak = self._watch(server, folder, processes, stop_if)
            outcomes: list[Outcome] = _outcomes(folder, codes)
        except (EOFError, ConnectionError) as error:
            server.close()
            del self._servers[imports]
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
        self, server: Server, folder: Path, processes: int, stop_if: Callable[[], None]
    ) -> tuple[list[int | None], int]:
        heartbeat, peak = job.Heartbeat(folder), 0
        heartbeat.beat()
        server.connection.send((folder, processes))
        while not server.connection.poll(_WATCH_S):
            try:
                stop_if()
            except Exception:
                server.stop_job()
                raise
            # A worker that cannot send a batch only prints that, and the loop waits for ever.
            if heartbeat.silent_s() > _SUSPICIOUS_S and self._lacks_shared_memory():
                server.stop_job()
                raise JobFailed
            if heartbeat.silent_s() > self._timeout_s:
                server.log_stacks()
                server.stop_job()
                what = "its loader" if heartbeat.is_in_loader else "it"
                raise JobFailed(
                    f"{what} hung, with no progress for {self._timeout_s:g} s. The log shows "
                    "where; if it is only slow, raise --timeout"
                )
            # Reading PSS walks the page tables, which would disturb a timed step.
            if not heartbeat.timing:
                peak = max(peak, memory.tree_bytes(server.process.pid))
        return server.connection.recv(), peak

    def _lacks_shared_memory(self) -> bool:
        with self._log.open("rb") as log:
            log.seek(max(self._logged_before_job, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            return bool(_NO_SHARED_MEMORY.search(log.read()))


def _shared_memory_advice() -> str:
    size = (
        f" ({size_text(shutil.disk_usage(SHARED_MEMORY).total)})" if SHARED_MEMORY.exists() else ""
    )
    return (
        f"its workers ran out of shared memory in {SHARED_MEMORY}{size}. Enlarge that, as docker "
        "run --shm-size does, or use fewer workers or a smaller batch"
    )


def job_environment(*, hide_gpus: bool) -> dict[str, str]:
    if hide_gpus:
        return dict(os.environ, CUDA_VISIBLE_DEVICES="")
    # TensorFlow would otherwise take all of a GPU's memory just to run a check.
    defaults = {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    if "CUDA_VISIBLE_DEVICES" not in os.environ:
        defaults["CUDA_DEVICE_ORDER"] = "PCI_BUS_ID"  # which is how NVML numbers them
    return defaults | os.environ


def _outcomes(folder: Path, codes: list[int | None]) -> list[Outcome]:
    files = [job.outcome_file(folder, process) for process in range(len(codes))]
    # The first fault is the cause: the other replicas fail only because it left them.
    for code, file in zip(codes, files, strict=True):
        if code is not None and not file.exists():
            if number := job.Heartbeat(folder).unsaved_errno:
                raise OSError(number, os.strerror(number))
            raise JobFailed(f"its process {ending(code)}")
    outcomes = [job.fetch(file) for file in files if file.exists()]
    if raised := [outcome for outcome in outcomes if isinstance(outcome, job.Raised)]:
        first = min(raised, key=lambda each: each.moment)
        raise FeedbenchError(first.cause) if first.is_bad_usage else JobFailed(first.cause)
    if len(outcomes) < len(codes):
        raise JobFailed(f"its process {ending(next(code for code in codes if code))}")
    return outcomes
