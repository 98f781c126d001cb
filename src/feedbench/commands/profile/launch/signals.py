"""Lets the script get each signal once, whether it was sent to feedbench or to the whole job.

The script stays in feedbench's process group, so that the terminal and job control work as usual.
Nothing in a signal says whether the group got it too. So a *witness*, an idle process of the group
that blocks every signal, is asked whether the same one is pending there.
"""

import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from feedbench.commands.profile.launch import proc

_NAMES = ("INT", "TERM", "HUP", "QUIT", "USR1", "USR2", "ALRM", "WINCH", "XCPU")
_PASSED_ON = {signal.Signals[f"SIG{name}"] for name in _NAMES}
_FROM_A_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH}
_TOGETHER_S = 0.05  # a scheduler signals the processes of a job one after another


class Witness:
    def __init__(self) -> None:
        self.pid: int | None = None
        its_end, self._our_end = os.pipe()  # it ends when this is closed, however feedbench ends
        with suppress(OSError):
            streams: list[Any] = [(os.POSIX_SPAWN_DUP2, its_end, 0)]
            streams += [(os.POSIX_SPAWN_OPEN, n, os.devnull, os.O_WRONLY, 0) for n in (1, 2)]
            self.pid = os.posix_spawnp(
                "cat", ["cat"], {}, file_actions=streams, setsigmask=_PASSED_ON
            )
        os.close(its_end)

    def saw(self) -> set[int]:
        status = proc.read(self.pid, "status") if self.pid else b""
        pending = status.partition(b"ShdPnd:")[2].split()
        if not pending:
            return set(_FROM_A_TERMINAL)  # the best guess
        return {number for number in _PASSED_ON if int(pending[0], 16) >> (number - 1) & 1}

    def dismiss(self) -> None:
        os.close(self._our_end)


class Relay:
    """Passes signals on to the script. While it is open, none of them can end feedbench."""

    def __init__(self, disown: Callable[[int], None]) -> None:
        self._disown = disown
        self._earlier: dict[int, Any] = {}
        self.heard: set[int] = set()

    @property
    def was_terminated(self) -> bool:
        return signal.SIGTERM in self.heard

    def __enter__(self) -> "Relay":
        self._arrivals, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self._earlier_wake = signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        # An ignored signal stays so until the script has inherited that, as under nohup.
        self._catch({each for each in _PASSED_ON if signal.getsignal(each) != signal.SIG_IGN})
        self._catch({signal.SIGCHLD})
        self._witness: Witness | None = None
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._earlier.items():
            signal.signal(number, handler)
        signal.set_wakeup_fd(self._earlier_wake)
        os.close(self._arrivals)
        os.close(self._wake)
        if self._witness:
            self._witness.dismiss()

    def launched(self) -> None:
        """Starts the witness, only now, so that it sees nothing that the script missed."""
        self._catch(_PASSED_ON)
        self._witness = self._new_witness()

    def wait(self, seconds: float, script: int | None) -> None:
        """Waits so long, or until a signal comes or a child ends, and passes signals on."""
        arrived = self._arrived(seconds)
        self.heard.update(arrived)
        if not arrived or script is None or self._witness is None:
            return
        witness, self._witness = self._witness, self._new_witness()  # a pending signal stays so
        time.sleep(_TOGETHER_S)
        arrived += self._arrived(0)
        seen = witness.saw()
        witness.dismiss()
        if self._witness.saw():  # more came meanwhile, and they are among those that arrived
            self._witness.dismiss()
            self._witness = self._new_witness()
        with suppress(OSError):
            in_the_group = os.getpgid(script) == os.getpgrp()
            for number in dict.fromkeys(arrived):
                if not (in_the_group and number in seen):
                    os.kill(script, number)

    def _arrived(self, seconds: float) -> list[int]:
        if not select.select([self._arrivals], [], [], seconds)[0]:
            return []
        return [number for number in os.read(self._arrivals, 4096) if number in _PASSED_ON]

    def _catch(self, numbers: set[signal.Signals]) -> None:
        for number in numbers:
            self._earlier.setdefault(number, signal.signal(number, lambda *_: None))

    def _new_witness(self) -> Witness:
        witness = Witness()
        if witness.pid:
            self._disown(witness.pid)
        return witness
