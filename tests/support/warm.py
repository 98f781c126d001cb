"""Real processes that skip a framework's import, for tests that are not about how one starts.

They are forks of a template (see forking.py), so they see no GPU and are no descendants of their
caller. FEEDBENCH is the command on such servers. Runs on them time only briefly.
"""

import os
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from subprocess import Popen
from unittest import mock

from feedbench.commands.compare import plan
from feedbench.commands.compare.jobs import check, timed
from feedbench.jobs import fork_server, runner

FORKING = str(Path(__file__).with_name("forking.py"))
FEEDBENCH = [sys.executable, __file__]
SOCKETS = "WARM_TEMPLATES"
JOBS = ["brief_jobs", *(each.__name__ for each in (fork_server, check, timed))]
# The first optimizer of a process imports PyTorch's compiler, which takes as long as PyTorch.
TEMPLATES = {"tensorflow": [*JOBS, "tensorflow"], "torch": [*JOBS, "torch", "torch._dynamo"]}


@contextmanager
def templates():
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())  # a socket's path is short
        stack.enter_context(mock.patch.dict(os.environ, {SOCKETS: folder}))
        for name, modules in TEMPLATES.items():
            with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
                listener.bind(f"{folder}/{name}")
                listener.listen()
                template = Popen(
                    [sys.executable, "-u", FORKING, "serve", str(listener.fileno()), *modules],
                    stdin=subprocess.PIPE,
                    pass_fds=[listener.fileno()],
                    env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
                )
            stack.enter_context(template)
            stack.callback(template.kill)
        yield


def python(framework, report="-"):
    """The words to use in place of `sys.executable`, before a script, `-m` or `-c`."""
    return [sys.executable, "-IS", FORKING, "run", f"{os.environ[SOCKETS]}/{framework}", report]


class Fork:
    """A Popen of the stand-in, with the pid of the process that does the work."""

    def __init__(self, framework, command, pass_fds, **options):
        reading, writing = os.pipe()
        words = [*python(framework, str(writing)), *command[1:]]
        self._stand_in = Popen(words, pass_fds=[*pass_fds, writing], **options)
        os.close(writing)
        self.pid = int(os.read(reading, 16))
        os.close(reading)

    def __getattr__(self, name):
        return getattr(self._stand_in, name)


class Server(runner.Server):
    """feedbench's own fork server, whose first import is already done."""

    def __init__(self, spec, log, environment, unnamed=None):
        others = (name for name in spec.modules if not name.startswith("feedbench."))
        first = None if spec.python else next(others, unnamed)
        is_warm = first in TEMPLATES and environment.get("CUDA_VISIBLE_DEVICES") == ""
        with mock.patch("subprocess.Popen", partial(Fork, first) if is_warm else Popen):
            super().__init__(spec, log, environment)


@contextmanager
def servers(unnamed=None):
    """`unnamed` is the framework to have ready for users' builders, which import their own."""
    # Each look at a job reads its page tables, which is dear when done four times a second.
    with (
        mock.patch.multiple(runner, Server=partial(Server, unnamed=unnamed), _WATCH_S=1.0),
        mock.patch.object(plan, "SHORTEST_REPEAT_S", 0.05),
    ):
        yield


if __name__ == "__main__":
    from feedbench.__main__ import main

    with servers():
        main()
