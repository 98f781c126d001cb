"""Ctrl-C, SIGTERM and a closed terminal all raise KeyboardInterrupt, and none cuts clearing up.

A KeyboardInterrupt can be lost: finalizers drop it, and so do some libraries as they are imported.
So the signal is repeated until the run is seen to be stopping.
"""

import _thread
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import monotonic, sleep
from typing import Any

SIGNALS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]
_AGAIN_S = 0.3
_STUCK_S = 2.0  # as when a pool waits for a thread that reads from a dead disk

_has_come = _is_heard = False
_raised_at = 0.0


def heed(numbers: Iterable[int]) -> None:
    """Makes these signals raise KeyboardInterrupt. It is for a command's own process.

    A library call leaves its caller's handlers alone.
    """
    for number in numbers:
        signal.signal(number, _interrupt)


def has_come() -> bool:
    return _has_come


def is_being_handled() -> bool:
    """Returns whether the exception in hand is an interrupt, or followed from one."""
    error = sys.exception()
    while error and not isinstance(error, KeyboardInterrupt):
        error = error.__context__
    return error is not None


@contextmanager
def put_off() -> Iterator[None]:
    """Holds back any signal until the end of the block, as a run's clearing up needs."""
    global _is_heard
    came: list[int] = []
    earlier = {}
    try:
        if threading.current_thread() is threading.main_thread():  # no other is ever interrupted
            for number in SIGNALS:
                if callable(signal.getsignal(number)):
                    earlier[number] = signal.signal(number, lambda each, _: came.append(each))
        yield
    finally:
        try:
            for number, handler in earlier.items():
                signal.signal(number, handler)
            if came:
                signal.raise_signal(came[0])
        finally:
            _is_heard = _is_heard or (_has_come and is_being_handled())


def leave() -> None:
    """Ignores signals during Python's exit, and cuts it short if an interrupt left it stuck."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    if _has_come:
        # After an interrupt inside `exec`, as in making a dataclass, Python would end by SIGINT
        # whatever status is asked for. Another `exec` makes it forget.
        exec("")
        _thread.start_new_thread(_exit_if_stuck, ())


def drop_output(descriptor: int) -> None:
    """Sends whatever is written to the descriptor from now on to the null device."""
    with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
        os.dup2(nowhere.fileno(), descriptor)


def _interrupt(number: int, _: object) -> None:
    global _has_come, _raised_at
    if not _has_come:
        _has_come, sys.unraisablehook = True, _report_unless_interrupt
        _thread.start_new_thread(_repeat, (number,))  # `threading` takes locks that may be held
        for descriptor in (1, 2):
            try:
                os.write(descriptor, b"")
            except OSError:  # the terminal has gone, and the result is still to be saved
                drop_output(descriptor)
    if not _is_heard and (not is_being_handled() or monotonic() - _raised_at > _STUCK_S):
        _raised_at = monotonic()
        raise KeyboardInterrupt


def _repeat(number: int) -> None:
    while not _is_heard:
        sleep(_AGAIN_S)
        if hasattr(signal, "pthread_kill"):  # Windows has none
            signal.pthread_kill(threading.main_thread().ident or 0, number)


def _exit_if_stuck() -> None:
    sleep(_STUCK_S)
    if threading.active_count() > 1:
        os._exit(128 + signal.SIGINT)


def _report_unless_interrupt(lost: Any) -> None:
    if not isinstance(lost.exc_value, KeyboardInterrupt):
        sys.__unraisablehook__(lost)
