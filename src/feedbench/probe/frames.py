"""Reads the frames of other threads without crashing them.

Python 3.11 makes a frame's object when it is first asked for. That can start a garbage collection,
which lets the other thread run on and free the frame.
"""

from __future__ import annotations

import functools
import gc
import operator
import sys
from itertools import accumulate, chain, compress, repeat, takewhile, tee
from types import FrameType
from typing import Any, Callable

_call = operator.methodcaller("__call__")


def innermost(thread: int) -> FrameType | None:
    by_thread: dict[int, FrameType] = _uncollected(sys._current_frames)
    found = by_thread.get(thread)
    by_thread.clear()  # it holds this frame, a cycle that would keep the script's batches alive
    return found


def outwards(frame: Any) -> list[FrameType]:
    if frame is None:  # the thread has just left Python
        return []
    walk = takewhile(bool, accumulate(repeat("f_back"), getattr, initial=frame))
    walked: list[FrameType] = _uncollected(functools.partial(list, walk))
    return walked


def _uncollected(builtin: Callable[[], Any]) -> Any:
    """No bytecode runs while collection is off, so no other thread can see or change that."""
    if sys.version_info[:2] != (3, 11):
        return builtin()
    was_on, to_restore = tee(map(_call, [gc.isenabled]))
    calls = chain(compress([gc.disable], was_on), [builtin], compress([gc.enable], to_restore))
    try:
        results = list(map(_call, calls))
    finally:
        if next(to_restore, False):  # `builtin` raised
            gc.enable()
    return results.pop(len(results) // 2)
