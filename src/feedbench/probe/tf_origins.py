"""Finds the user's lines behind a callback that AutoGraph has rewritten into a file of its own."""

from __future__ import annotations

import inspect
import sys
import threading
from types import CodeType, FrameType
from typing import Any

from . import places
from .hook import Hook
from .places import Place, Tally

_PLUMBING = ("tensorflow.python.autograph", "tensorflow.python.ops.script_ops")


class CallbackTally(Tally):
    """Stands for `tally` during one call of `callback`, which this thread makes below `above`."""

    def __init__(self, hook: Hook, tally: Tally, callback: Any, above: FrameType) -> None:
        self.seconds, self.samples = tally.seconds, tally.samples
        self._hook, self._tally, self._callback = hook, tally, callback
        self._thread, self._above = threading.get_ident(), above

    def add(self, place: Place, seconds: float) -> None:
        if not place[0]:
            place = self._hook.call(self._users_place) or place
        self._tally.add(place, seconds)

    def _users_place(self) -> Place | None:
        stack = places.stack_in(self._thread, self._above)
        stack = [each for each in stack if not each[2].startswith(_PLUMBING)]
        for at, (code, line, _) in enumerate(stack):
            origin = _origin(code, line)
            if origin:
                return (*origin, *places.place_of(stack[:at])[3:])
        function = inspect.unwrap(getattr(self._callback, "_func", self._callback))
        defined = getattr(function, "__code__", None)
        origin = _origin(defined, defined.co_firstlineno) if defined else None
        return (*origin, None, None) if origin else None


def _origin(code: CodeType, line: int) -> tuple[str, int, str] | None:
    if places.is_users(code.co_filename):
        return code.co_filename, line, code.co_name
    if "__autograph_generated" not in code.co_filename:
        return None
    cache = sys.modules["tensorflow.python.autograph.impl.api"]._TRANSPILER._cache._cache
    for by_options in cache.data.copy().values():  # copies, since other threads add to them
        for factory in by_options.copy().values():
            found = factory.source_map.get((code.co_filename, line))
            if found and places.is_users(found.loc.filename):
                return found.loc.filename, found.loc.lineno, found.function_name or "lambda"
    return None
