"""Starts and stops one fork server, from the parent's side."""

import os
import signal
import subprocess
import sys
import uuid
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing import Pipe
from pathlib import Path
from time import sleep

import psutil

from feedbench.jobs import processes

MARK = "FEEDBENCH_FORK_SERVER"  # in the environment of every process that comes from one

_IMPORT_TIMEOUT_S = 600  # a first import from a network disk can take minutes
_EXIT_TIMEOUT_S = 10
_GRACE_S = 1.0


@dataclass(frozen=True)
class ServerSpec:
    """What a fork server runs in and has ready. Jobs with equal specs share a server."""

    python: str | None  # None for the one that runs feedbench
    modules: tuple[str, ...]  # imported in this order, before any job starts
    on_gpu: bool = False  # otherwise its jobs see no GPU, and so cannot be using one


class Server:
    """The parent's handle on a fork server's process."""

    def __init__(self, spec: ServerSpec, log: Path, environment: dict[str, str]) -> None:
        # `environment` has the run's MARK and TMPDIR.
        self.import_failure: str | None = None
        self._has_answered = False
        self._mark = MARK, f"{environment[MARK]}/{uuid.uuid4().hex}"
        self.connection, theirs = Pipe()
        path = f"sys.path[:] = {[str(entry) for entry in sys.path]!r}"
        if spec.python:
            # It gets this feedbench, and none of the packages that lie beside it.
            alone = Path(environment["TMPDIR"]) / "packages"
            with suppress(OSError):  # an earlier server made it, or else the import will fail
                alone.mkdir()
                (alone / "feedbench").symlink_to(Path(__file__).parents[1])
            path = f"sys.path[:] = [{str(alone)!r}, *filter(None, sys.path)]"
        program = (
            f"import sys; {path}; "
            "from feedbench.jobs.fork_server import serve; "
            f"serve({theirs.fileno()}, {list(spec.modules)!r})"
        )
        with theirs, log.open("a") as output:
            self.process = subprocess.Popen(
                [spec.python or sys.executable, "-u", "-c", program],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=[theirs.fileno()],
                env=environment | dict([self._mark]),
                start_new_session=True,  # Ctrl-C is for the parent, which then ends these in order
            )

    def await_imports(self) -> None:
        if not self._has_answered:
            try:
                answered = self.connection.poll(_IMPORT_TIMEOUT_S)
                self.import_failure = self.connection.recv() if answered else "its import hung"
            except (EOFError, ConnectionError):
                self.import_failure = f"its framework's import {ending(self.process.wait())}"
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
        if self.connection.poll(_EXIT_TIMEOUT_S):
            self.connection.recv()
        else:  # it is stuck too, and the next job gets another
            self.process.kill()
            self.close()

    def close(self) -> None:
        self.connection.close()
        if self._has_answered:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(_EXIT_TIMEOUT_S)
        if self.process.poll() != 0:  # it was killed, or is still importing
            self.process.kill()
            processes.end(lambda: processes.marked(self._mark), _GRACE_S)
        # Where it could not adopt orphans, they are still in its group.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


def ending(code: int) -> str:
    """Returns how a process with this exit code ended, as in "was killed by SIGSEGV"."""
    if code >= 0:
        return f"exited early with status {code}"
    if code == -signal.SIGKILL:
        return "was killed by SIGKILL, which often means that memory ran out"
    names = {number.value: number.name for number in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
