"""Where in the user's code a thread is, and what it called from there."""

from __future__ import annotations

import functools
import os
import sys
from types import CodeType, FrameType
from typing import Any, List, Optional, Tuple

from . import frames

# Innermost first: each frame's code, line and module. It holds no frame, and so no sample.
Stack = List[Tuple[CodeType, int, str]]
# The user's file, line and function; the library function called there; the innermost function.
Place = Tuple[Optional[str], Optional[int], Optional[str], Optional[str], Optional[str]]

PROBE = os.path.dirname(os.path.abspath(__file__)) + os.sep
_STANDARD = os.path.dirname(os.__file__) + os.sep
_PLUMBING = ("torch.utils.data.dataloader", "torch.utils.data._utils.fetch", "contextlib")
_KEPT = 200


def stack_of(frame: FrameType | None, above: FrameType | None = None) -> Stack:
    stack = []
    for each in frames.outwards(frame):
        if each is above:
            break
        stack.append((each.f_code, each.f_lineno, each.f_globals.get("__name__") or ""))
    return stack


def stack_in(thread: int, above: FrameType | None = None) -> Stack:
    return stack_of(frames.innermost(thread), above)


@functools.lru_cache(maxsize=4096)
def is_users(file: str) -> bool:
    installed = "site-packages" in file or "dist-packages" in file
    generated = file.startswith("<frozen") or "__autograph_generated" in file
    return not (installed or generated or file.startswith((PROBE, _STANDARD)))


def place_of(stack: Stack) -> Place:
    call = innermost = None
    for code, line, module in stack:
        if is_users(code.co_filename):
            return code.co_filename, line, _name(code), call, innermost
        if not code.co_filename.startswith(PROBE) and not module.startswith(_PLUMBING):
            call = f"{module}.{_name(code)}"
            innermost = innermost or call
    return None, None, None, call, innermost


def _name(code: CodeType) -> str:
    """A lambda or a comprehension goes by the function around it."""
    names = str(getattr(code, "co_qualname", code.co_name)).split(".<locals>.")
    return next((name for name in reversed(names) if not name.startswith("<")), names[-1])


def callers() -> tuple[tuple[str, int], ...]:
    """The user's lines that led here, innermost first."""
    stack = stack_of(sys._getframe())
    return tuple((code.co_filename, line) for code, line, _ in stack if is_users(code.co_filename))


def definition(function: Any) -> tuple[str, int] | None:
    """Where the user wrote a function, if the user did."""
    code = getattr(getattr(function, "__wrapped__", function), "__code__", None)
    return (code.co_filename, code.co_firstlineno) if code and is_users(code.co_filename) else None


class Tally:
    """Seconds by place, for a bounded number of places."""

    def __init__(self) -> None:
        self.seconds: dict[Place, float] = {}
        self.samples = 0

    def add(self, place: Place, seconds: float) -> None:
        if place not in self.seconds and len(self.seconds) >= _KEPT:
            del self.seconds[min(self.seconds, key=self.seconds.__getitem__)]
        self.seconds[place] = self.seconds.get(place, 0) + seconds
        self.samples += 1

    def record(self) -> list[dict[str, Any]]:
        keys = ("file", "line", "function", "call", "innermost")
        each = self.seconds.copy().items()
        return [dict(zip(keys, place), seconds=seconds) for place, seconds in each]
