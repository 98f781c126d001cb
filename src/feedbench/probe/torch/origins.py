"""Remembers where each DataLoader was made, also when a library then rebuilds it."""

from __future__ import annotations

import inspect
import sys
import time
from types import CodeType, FrameType
from typing import Any, NamedTuple

from .. import objects, places
from ..facts import Site

_LINES_KEPT, _FUNCTIONS_KEPT = 3, 3


class Origin(NamedTuple):
    lines: tuple[Site, ...]  # the user's, innermost first
    # A library's, if it made the loader. They tell apart those that come from one of those lines.
    functions: tuple[CodeType, ...]
    moment: float


class Origins:
    def __init__(self) -> None:
        self._known = objects.ByIdentity()

    def setting(self, source: Any, name: str, value: Any) -> None:
        """Notes a DataLoader as it gets its `collate_fn`, which comes after its dataset. Not every
        subclass calls `DataLoader.__init__`.
        """
        if name == "collate_fn" and self._known.get(source) is None:
            self._known.put(source, self._find(source, value))

    def of(self, source: Any) -> Origin:
        """Returns where it was made, or else where it is being used."""
        return self._known.get(source) or Origin(places.callers()[:_LINES_KEPT], (), 0)

    def _find(self, source: Any, collate: Any) -> Origin:
        lines: list[Site] = []
        functions: list[CodeType] = []
        constructors = (vars(each).get("__init__") for each in type(source).__mro__)
        own = [getattr(inspect.unwrap(each), "__code__", None) for each in constructors if each]
        frame: FrameType | None = sys._getframe()
        while frame and len(lines) < _LINES_KEPT:
            code = frame.f_code
            if places.is_users(code.co_filename):
                lines += [] if code in own else [(code.co_filename, frame.f_lineno)]
            elif not lines and any(each is source for each in _arguments(frame)[:1]):
                pass  # a wrapper of its constructor, such as Lightning's
            elif not lines and len(functions) < _FUNCTIONS_KEPT and _may_rebuild(code):
                functions.append(code)
                if original := self._rebuilt_from(frame, source, collate):
                    return original._replace(moment=time.monotonic())
            elif not lines and code.co_name == "evaluate":  # Keras makes all its loaders alike
                functions.append(code)
            frame = frame.f_back
        return Origin(tuple(lines), tuple(functions), time.monotonic())

    def _rebuilt_from(self, frame: FrameType, source: Any, collate: Any) -> Origin | None:
        """Returns the origin of a loader of the same data that a library's function was given."""
        stream = sys.modules["torch.utils.data"].IterableDataset
        dataset = vars(source).get("dataset")
        for given in _arguments(frame):
            if type(given).__module__ == "accelerate.data_loader":
                given = vars(given).get("base_dataloader")
            origin: Origin | None = self._known.get(given)
            if origin is None or given is source:
                continue
            # A stream is split between ranks by wrapping it, or by making another.
            is_split = issubclass(type(dataset), stream) and given.collate_fn is collate
            if given.dataset is dataset or is_split:
                return origin
        return None


def _may_rebuild(code: CodeType) -> bool:
    return not code.co_name.startswith("__") and not code.co_filename.startswith(places.PROBE)


def _arguments(frame: FrameType) -> list[Any]:
    code, values = frame.f_code, objects.variables(frame)
    return [values.get(name) for name in code.co_varnames[: code.co_argcount]]
