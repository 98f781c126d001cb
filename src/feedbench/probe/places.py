"""Finds where in the user's code a thread is, and what it called from there."""

from __future__ import annotations

import functools
import gc
import operator
import os
import sys
from itertools import accumulate, chain, compress, repeat, takewhile, tee
from types import CodeType, FrameType
from typing import Any, Callable, List, Optional, Tuple

from .facts import Site

# Innermost first: each frame's code, line, module and the offset of its instruction. It holds no
# frame, and so no sample.
Stack = List[Tuple[CodeType, int, str, int]]
# The user's file, line and function; the library function called there; the innermost function.
Place = Tuple[Optional[str], Optional[int], Optional[str], Optional[str], Optional[str]]

PROBE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_LOADER = os.path.join(os.sep + "feedbench", "loader", "")  # which may not be in site-packages
_STANDARD = os.path.dirname(os.__file__) + os.sep
_PLUMBING = ("torch.utils.data.dataloader", "torch.utils.data._utils.fetch", "contextlib")
_WRAPPERS = ("jax.", "flax.", "equinox.", "haiku.", "tensorflow.", f"{__package__}.")
_KEPT = 200
_call = operator.methodcaller("__call__")


def stack_of(frame: FrameType | None, above: FrameType | None = None) -> Stack:
    stack = []
    for each in _outwards(frame):
        if each is above:
            break
        module = each.f_globals.get("__name__") or ""
        stack.append((each.f_code, each.f_lineno, module, each.f_lasti))
    return stack


def stack_in(thread: int, above: FrameType | None = None) -> Stack:
    return stack_of(_innermost(thread), above)


@functools.lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    installed = "site-packages" in file or "dist-packages" in file
    generated = file.startswith("<frozen") or "__autograph_generated" in file
    return not (installed or generated or file.startswith((PROBE, _STANDARD)) or _LOADER in file)


def place_of(stack: Stack) -> Place:
    call = innermost = None
    for code, line, module, _ in stack:
        if is_users(code.co_filename):
            return code.co_filename, line, _name(code), call, innermost
        if not code.co_filename.startswith(PROBE) and not module.startswith(_PLUMBING):
            call = f"{module}.{_name(code)}"
            innermost = innermost or call
    return None, None, None, call, innermost


def _name(code: CodeType) -> str:
    # A lambda or a comprehension goes by the function around it.
    names = str(getattr(code, "co_qualname", code.co_name)).split(".<locals>.")
    return next((name for name in reversed(names) if not name.startswith("<")), names[-1])


def callers() -> tuple[Site, ...]:
    """Returns the user's lines that led here, innermost first."""
    stack = stack_of(sys._getframe())
    return tuple((code.co_filename, line) for code, line, *_ in stack if is_users(code.co_filename))


def caller() -> Site | None:
    """Returns the user's innermost line that led here."""
    return next(iter(callers()), None)


def caller_of(frame: FrameType) -> FrameType:
    """Returns the frame that calls a model, beyond the libraries that only pass the call on. What
    those do on the way, such as splitting a Flax module into arrays, makes no batch.
    """
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith(_WRAPPERS):
        frame = frame.f_back
    return frame


def definition(function: Any) -> Site | None:
    """Returns where the user wrote a function, or None for a library's."""
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code and is_users(code.co_filename) else None


class Tally:
    """Adds up seconds by place, for a bounded number of places."""

    def __init__(self) -> None:
        self.seconds: dict[Place, float] = {}
        self.samples = 0

    @property
    def total(self) -> float:
        return sum(self.seconds.copy().values())

    def see(self, stack: Stack, seconds: float) -> None:
        """Takes a sample of a stack from the Sampler."""
        self.add(place_of(stack), seconds)

    def add(self, place: Place, seconds: float) -> None:
        if place not in self.seconds and len(self.seconds) >= _KEPT:
            del self.seconds[min(self.seconds, key=self.seconds.__getitem__)]
        self.seconds[place] = self.seconds.get(place, 0) + seconds
        self.samples += 1

    def merge(self, other: Tally) -> None:
        for place, seconds in other.seconds.copy().items():
            self.add(place, seconds)

    def record(self) -> list[dict[str, Any]]:
        keys = ("file", "line", "function", "call", "innermost")
        each = self.seconds.copy().items()
        return [dict(zip(keys, place), seconds=seconds) for place, seconds in each]


def _innermost(thread: int) -> FrameType | None:
    by_thread: dict[int, FrameType] = _uncollected(sys._current_frames)
    found = by_thread.get(thread)
    by_thread.clear()  # it holds this frame, a cycle that would keep the script's batches alive
    return found


def _outwards(frame: Any) -> list[FrameType]:
    if frame is None:  # the thread has just left Python
        return []
    walk = takewhile(bool, accumulate(repeat("f_back"), getattr, initial=frame))
    walked: list[FrameType] = _uncollected(functools.partial(list, walk))
    return walked


def _uncollected(builtin: Callable[[], Any]) -> Any:
    """Calls `builtin` with the garbage collector off. Python 3.11 makes a frame's object when it is
    first asked for. That can start a collection, which lets the other thread run on and free the
    frame. No bytecode runs while collection is off, so no other thread can see or change that.
    """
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
