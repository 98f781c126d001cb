"""Tells an exception from the script's signal handler apart from a fault of the probe's.

Python runs a handler in the midst of any code, the probe's too, and what it raises may be of any
class: TimeoutError is an OSError. So whatever catches exceptions here must let such a one through.
"""

from __future__ import annotations

import contextlib
import inspect
import signal
import traceback
from types import FrameType
from typing import Iterator

from . import places


def raised(error: BaseException) -> bool:
    """Tells whether the error comes from a signal handler."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    handlers = [getattr(signal.getsignal(n), "__code__", None) for n in signal.valid_signals()]
    return any(
        frame.f_code in handlers or _was_given(frame, caller)
        for caller, frame in zip(frames, frames[1:])
        if not frame.f_code.co_filename.startswith(places.PROBE)
    )


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """Tells whether `frame` got its caller's frame as an argument, as every handler does. A handler
    may be any callable, and may have removed itself.
    """
    names, rest, _, values = inspect.getargvalues(frame)
    given, more = [values.get(name) for name in names], values.get(rest or "")
    return any(each is caller for each in (*given, *(more if type(more) is tuple else ())))


@contextlib.contextmanager
def suppress(*kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        if raised(error):
            raise
