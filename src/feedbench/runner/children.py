"""The parent's side of its jobs: start them, watch them, and turn any fault into its cause."""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from time import monotonic, sleep
from typing import Generic, TypeVar

import psutil

from feedbench.errors import FeedbenchError
from feedbench.machine import memory
from feedbench.runner import fork_server, job

Modules = tuple[str, ...]
Outcome = TypeVar("Outcome")

_WATCH_S = 0.25
_IMPORT_TIMEOUT_S = 600  # a first import from a network disk can take minutes
_EXIT_TIMEOUT_S = 5


class JobFailed(Exception):
    """The message is the cause."""


class OutOfTime(Exception):
    pass


@dataclass(frozen=True)
class Finished(Generic[Outcome]):
    outcomes: list[Outcome]  # one for each process
    untimed_peak_bytes: int
    seconds: float


class Children:
    """A fork server for each set of modules. Their output goes to `log`."""

    def __init__(self, scratch: Path, log: Path, timeout_s: float, *, hide_gpus: bool) -> None:
        self._scratch, self._log, self._timeout_s = scratch, log, timeout_s
        self._environment = dict(os.environ) | ({"CUDA_VISIBLE_DEVICES": ""} if hide_gpus else {})
        self._servers: dict[Modules, _Server] = {}

    def prepare(self, wanted: Iterable[Modules]) -> None:
        """Imports side by side, and returns when all is quiet."""
        for modules in wanted:
            if modules in self._servers and self._servers[modules].has_died():
                self._servers.pop(modules).close()
            if modules not in self._servers:
                self._servers[modules] = _Server(modules, self._log, self._environment)
        for server in self._servers.values():
            server.await_imports()

    def run(
        self,
        title: str,
        work: job.Job[Outcome],
        modules: Modules,
        processes: int = 1,
        deadline: float = float("inf"),
    ) -> Finished[Outcome]:
        if monotonic() >= deadline:
            raise OutOfTime
        self.prepare([modules])
        server = self._servers[modules]
        if server.import_failure:
            raise JobFailed(server.import_failure)
        with self._log.open("a") as log:
            log.write(f"\n==== {title}\n")
        began, folder = monotonic(), Path(tempfile.mkdtemp(dir=self._scratch))
        job.store(work, job.job_file(folder))
        try:
            codes, peak = self._watch(server, folder, processes, deadline)
        except (EOFError, ConnectionError) as error:
            self._servers.pop(modules).close()
            cause = _ending(server.process.returncode)
            raise JobFailed(f"the process that starts its runs {cause}") from error
        outcomes: list[Outcome] = _outcomes(folder, codes)
        shutil.rmtree(folder)
        return Finished(outcomes, peak, monotonic() - began)

    def close(self) -> None:
        for server in self._servers.values():
            server.connection.close()
        while self._servers:
            self._servers.popitem()[1].close()

    def _watch(
        self, server: "_Server", folder: Path, processes: int, deadline: float
    ) -> tuple[list[int | None], int]:
        heartbeat, peak = job.Heartbeat(folder), 0
        heartbeat.beat()
        server.connection.send((folder, processes))
        while not server.connection.poll(_WATCH_S):
            if monotonic() >= deadline:
                server.stop_job()
                raise OutOfTime
            if heartbeat.silent_s() > self._timeout_s:
                server.log_stacks()
                server.stop_job()
                raise JobFailed(
                    f"it hung, with no progress for {self._timeout_s:g} s. The log shows where; "
                    "if it is only slow, raise --timeout"
                )
            # Reading PSS walks the page tables, which would disturb a timed step.
            if not heartbeat.timing:
                peak = max(peak, memory.tree_bytes(server.process.pid))
        return server.connection.recv(), peak


class _Server:
    def __init__(self, modules: Modules, log: Path, environment: dict[str, str]) -> None:
        self.import_failure: str | None = None
        self._has_answered = False
        # Not under feedbench's home: multiprocessing puts sockets here, and their paths are short.
        self._temporary = tempfile.mkdtemp(prefix="feedbench-")
        self.connection, theirs = Pipe()
        program = (
            f"import sys; sys.path[:] = {[str(entry) for entry in sys.path]!r}; "
            "from feedbench.runner.fork_server import serve; "
            f"serve({theirs.fileno()}, {list(modules)!r}, {self._temporary!r})"
        )
        with theirs, log.open("a") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", program],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=environment | {"TMPDIR": self._temporary},
                start_new_session=True,  # Ctrl-C is for the parent, which then ends these in order
            )

    def await_imports(self) -> None:
        if not self._has_answered:
            try:
                answered = self.connection.poll(_IMPORT_TIMEOUT_S)
                self.import_failure = self.connection.recv() if answered else "its import hung"
            except (EOFError, ConnectionError):
                self.import_failure = f"its framework's import {_ending(self.process.wait())}"
            self._has_answered = True

    def has_died(self) -> bool:
        return not self.import_failure and self.process.poll() is not None

    def log_stacks(self) -> None:
        with suppress(psutil.Error):
            for child in psutil.Process(self.process.pid).children():
                child.send_signal(signal.SIGUSR1)
                sleep(0.1)

    def stop_job(self) -> None:
        self.connection.send(None)
        if not self.connection.poll(_EXIT_TIMEOUT_S):
            raise EOFError
        self.connection.recv()

    def close(self) -> None:
        self.connection.close()
        try:
            if self._has_answered:
                with suppress(subprocess.TimeoutExpired):
                    self.process.wait(_EXIT_TIMEOUT_S)
        finally:
            # Whatever is left, if the server was killed or is still importing.
            members = {pid for pid in psutil.pids() if _group_of(pid) == self.process.pid}
            if members:
                with suppress(ProcessLookupError):
                    os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()
            fork_server.remove_shared_memory(members)
            shutil.rmtree(self._temporary, ignore_errors=True)


def _group_of(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None


def _outcomes(folder: Path, codes: list[int | None]) -> list[Outcome]:
    files = [job.outcome_file(folder, process) for process in range(len(codes))]
    # The first fault is the cause: the other replicas fail only because it left them.
    for code, file in zip(codes, files, strict=True):
        if code is not None and not file.exists():
            raise JobFailed(f"its process {_ending(code)}")
    outcomes = [job.fetch(file) for file in files if file.exists()]
    if raised := [outcome for outcome in outcomes if isinstance(outcome, job.Raised)]:
        first = min(raised, key=lambda each: each.moment)
        raise FeedbenchError(first.cause) if first.is_bad_usage else JobFailed(first.cause)
    if len(outcomes) < len(codes):
        raise JobFailed(f"its process {_ending(next(code for code in codes if code))}")
    return outcomes


def _ending(code: int) -> str:
    if code >= 0:
        return f"exited early with status {code}"
    if code == -signal.SIGKILL:
        return "was killed by SIGKILL, which often means that memory ran out"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
