"""A fork server imports a framework once, never starts it, and forks each job's processes.

It reaps whatever a job leaves behind, and ends the job if the parent goes away.
"""

import faulthandler
import gc
import importlib
import os
import re
import signal
import sys
import sysconfig
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from time import monotonic
from typing import NoReturn

import numpy as np
import psutil

from feedbench import home
from feedbench.errors import BadFunction, FeedbenchError
from feedbench.jobs import job, processes

_POLL_S = 0.05
_GRACE_S = 1.0
_LONGEST_CAUSE = 400
# How a FeedbenchError comes out of a graph.
_FROM_A_GRAPH = re.compile(r"assertion failed: \[(.*)\] \[\[\{\{node Assert\}\}")
_TENSORFLOW_PREAMBLE = re.compile(
    r"\{\{function_node [^}]*\}\} |Error in user-defined function .*? with iterator: \S+ "
)
_IN_THE_PARENT: dict[type, type[FeedbenchError]] = {
    BadFunction: FeedbenchError,
    job.Unsupported: job.Unsupported,
}
_NOT_THE_USERS = (*sysconfig.get_paths().values(), str(Path(__file__).parents[1]), "<")


def serve(descriptor: int, modules: list[str]) -> NoReturn:
    """Imports the modules, and then runs jobs until the parent closes the connection.

    It replies None once it is ready. For each (folder, processes) it replies with the exit codes.
    """
    parent = Connection(descriptor)
    try:
        processes.adopt_orphans()
        gc.disable()  # importing makes little garbage, and collecting it takes a sixth of the time
        try:
            for module in modules:
                importlib.import_module(module)
        except Exception as error:
            _log_traceback()
            parent.send(f"importing {module} raised {_cause(error)}")
        else:
            gc.freeze()  # or each job's first collection would copy every page that was imported
            gc.enable()
            # A scheduler signals every process, and this one is needed to clear up.
            signal.signal(signal.SIGTERM, lambda *_: None)
            parent.send(None)
            while True:
                if request := parent.recv():  # None asks to stop a job, and may come too late
                    parent.send(_run(parent, *request))
    except (EOFError, OSError):
        pass
    finally:
        os._exit(0)


def _run(parent: Connection, folder: Path, count: int) -> list[int | None]:
    """Forks a job's processes and returns their exit codes, with None for any that was stopped.

    It stops them all at the first failure, or when the parent says anything.
    """
    pids, codes = [], dict[int, int]()
    try:
        for process in range(count):
            if not (pid := os.fork()):
                parent.close()
                _be_job(folder, process)
            pids.append(pid)
        while len(codes) < count and not any(codes.values()) and not parent.poll(_POLL_S):
            for pid in set(pids) - set(codes):
                ended, status = os.waitpid(pid, os.WNOHANG)
                if ended:
                    codes[pid] = os.waitstatus_to_exitcode(status)
    finally:
        processes.end(lambda: psutil.Process().children(recursive=True), _GRACE_S, dead=pids)
        processes.reap()
    return [codes.get(pid) for pid in pids]


def _be_job(folder: Path, process: int) -> NoReturn:
    code = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1)
        _reseed()
        context = job.Context(folder, process, job.Heartbeat.of(folder))
        try:
            outcome = job.fetch(job.job_file(folder)).run(context)
            _leave(outcome, context)
            code = 0
        except BaseException as error:
            raised = job.Raised(_cause(error), _IN_THE_PARENT.get(type(error)), monotonic())
            _log_traceback()
            _leave(raised, context)
        home.remove_own_scratch()
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)


def _leave(outcome: object, context: job.Context) -> None:
    """Stores a process's outcome. On a full disk the job's own caches make way for it.

    Failing that, the heartbeat says why there is none.
    """
    for _ in range(2):
        try:
            job.store(outcome, job.outcome_file(context.folder, context.process))
        except OSError as error:
            context.heartbeat.unsaved_errno = error.errno or 0
            home.remove_own_scratch()
        else:
            return


def _log_traceback() -> None:
    with suppress(OSError):
        traceback.print_exc()


def _reseed() -> None:
    # Separate processes would not share a random state, and a builder must not rely on one.
    np.random.seed()
    if torch := sys.modules.get("torch"):
        torch.default_generator.seed()


def _cause(error: BaseException) -> str:
    """Returns one line that names an error, and the line of the user's code that raised it."""
    if isinstance(error, SystemExit):
        lines = [f"exit({error.code!r}) was called"]
    else:
        lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [""]
    if "Original Traceback (most recent call last):" in lines:  # relayed from a DataLoader's worker
        text = lines[-1]
    elif isinstance(error, FeedbenchError):
        return str(error)
    else:
        text = f"{type(error).__name__}: {' '.join(lines)}".rstrip(": ")
    if ours := _FROM_A_GRAPH.search(text):
        return ours[1]
    text = _TENSORFLOW_PREAMBLE.sub("", text)
    text = text if len(text) <= _LONGEST_CAUSE else f"{text[:_LONGEST_CAUSE]}..."
    frames = traceback.extract_tb(error.__traceback__)
    users = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    return f"{text} ({Path(users[-1].filename).name}, line {users[-1].lineno})" if users else text
