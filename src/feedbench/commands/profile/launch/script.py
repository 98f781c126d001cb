"""Runs the user's command as a child process, and ends it with all that it started."""

import errno
import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import IO

from feedbench.commands.profile.launch import proc
from feedbench.commands.profile.launch.signals import Relay
from feedbench.errors import FeedbenchError
from feedbench.jobs import processes

BETWEEN_SIGNALS_S = 5.0
CHECK_S = 0.5


class Script:
    def __init__(
        self,
        command: list[str],
        environment: dict[str, str],
        tree: proc.Tree,
        *,
        log: IO[bytes] | None = None,
        run_by: str = "profile",
    ) -> None:
        # With a `log`, it writes there, and has no terminal to read.
        self._tree = tree
        for pid in tree.members():  # a shell's `2> >(tee log)` is a child already
            tree.disown(pid)
        processes.adopt_orphans()
        try:
            self._process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL if log else None,
                stdout=log,
                stderr=log,
                close_fds=False,
                preexec_fn=processes.die_with_parent,  # SIGKILL cannot be passed on
            )
        except OSError as error:
            raise FeedbenchError(_cannot_start(command, error, run_by)) from error

    @property
    def pid(self) -> int | None:
        """Returns its pid, or None once it has ended, when the number may be another's."""
        return self._process.pid if self._process.returncode is None else None

    def status(self) -> int | None:
        """Returns its status as a shell would, or None while it runs. It reaps adopted orphans."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.pid:
                    self._process.returncode = os.waitstatus_to_exitcode(ended[1])
        code = self._process.returncode
        return code if code is None or code >= 0 else 128 - code

    def end(self, relay: Relay, *gently: int) -> None:
        """Sends those signals in turn, and then SIGKILL, to all of its processes that are left."""
        # SIGKILL is repeated, since one may have forked meanwhile.
        for number in (*gently, *[signal.SIGKILL] * 10):
            self.send(number)
            self.await_all(relay, BETWEEN_SIGNALS_S if number in gently else CHECK_S)

    def send(self, number: int) -> None:
        for pid in sorted(self._living()):
            with suppress(OSError):
                os.kill(pid, number)

    def await_all(self, relay: Relay, seconds: float) -> None:
        until = time.monotonic() + seconds
        while self._living() and time.monotonic() < until:
            relay.wait(0.05, self.pid)

    def _living(self) -> set[int]:
        self.status()
        members = {pid for pid in self._tree.members() if (each := proc.stat(pid)) and each.alive}
        return members | ({self.pid} if self.pid else set())


def _cannot_start(command: list[str], error: OSError, run_by: str) -> str:
    name = command[0]
    if name.endswith(".py"):
        way = f"feedbench {run_by} -- python {shlex.join(command)}"
        return f"Cannot run {name} by itself. Put its Python before it: {way}"
    if error.errno == errno.ENOENT and not Path(name).is_file():
        quoted = " Give it without quotes around the whole." if " " in name else ""
        return f"Cannot find the command '{name}'.{quoted or ' Check its spelling and PATH.'}"
    if Path(name).is_file():
        if error.errno == errno.ENOENT and os.sep not in name:
            return f"'{name}' is not on PATH. Write ./{name}, or put its interpreter before it."
        way = f"feedbench {run_by} -- bash {shlex.join(command)}"
        return f"Cannot run {name}: {error.strerror}. Put its interpreter before it, as in: {way}"
    return f"Cannot run {name}: {error.strerror}. Name a program, as in: python train.py"
