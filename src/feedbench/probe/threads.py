"""A thread that the script does not meet.

`threading` does not list it, so a script that joins or counts its threads is as it was. It blocks
every signal, so one that the script has blocked stays pending. Its code must never call
`threading.current_thread`, which would list it.
"""

from __future__ import annotations

import _thread
import signal
from typing import Callable


class Unlisted:
    def __init__(self, run: Callable[[], object]) -> None:
        self._run, self._alive = run, _thread.allocate_lock()

    def start(self) -> None:
        self._alive.acquire()
        if not hasattr(signal, "pthread_sigmask"):  # Windows
            _thread.start_new_thread(self._live, ())
            return
        usual = signal.pthread_sigmask(signal.SIG_BLOCK, ())
        try:
            signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())  # which it inherits
            _thread.start_new_thread(self._live, ())
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, usual)

    def join(self, seconds: float = -1) -> None:
        if self._alive.acquire(timeout=seconds):
            self._alive.release()

    def _live(self) -> None:
        try:
            self._run()
        finally:
            self._alive.release()
