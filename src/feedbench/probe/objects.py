"""Reads what the script's objects and frames hold, and runs none of its code to do so.

Even `isinstance` may run a property, `__class__`, which makes a lazy proxy load what it stands for.
"""

from __future__ import annotations

import sys
import weakref
from functools import partial
from types import FrameType
from typing import Any


class ByIdentity:
    """Maps objects to values as a WeakKeyDictionary does, though they may not be hashable."""

    def __init__(self) -> None:
        self.by_id: dict[int, Any] = {}
        self._references: dict[int, Any] = {}

    def get(self, key: Any) -> Any:
        return self.by_id.get(id(key))

    def put(self, key: Any, value: Any) -> None:
        # A callback in Python would discard what a signal handler raised in it.
        forgetting = (partial(each.pop, id(key)) for each in (self.by_id, self._references))
        self._references[id(key)] = [weakref.ref(key, forget) for forget in forgetting]
        self.by_id[id(key)] = value


def attributes(value: Any) -> dict[str, Any]:
    """Returns a copy of an object's own attributes."""
    try:
        return dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}


def variables(frame: FrameType) -> dict[str, Any]:
    """Returns a copy of a function's variables."""
    held, code = frame.f_locals, frame.f_code
    found = dict(held)
    # Before Python 3.13 the frame keeps that dict, and with it values that the function drops, such
    # as a whole shard. One more reference would be the function's own, from `locals()`.
    if type(held) is dict and sys.getrefcount(held) == 3:
        for name in (*code.co_varnames, *code.co_cellvars):
            held.pop(name, None)
    return found


def is_readable_tensor(value: Any) -> bool:
    """Tells whether a value is a tensor whose elements lie in the host's memory."""
    torch, kind = sys.modules.get("torch"), type(value)
    if not (torch and issubclass(kind, torch.Tensor)):
        return False
    if kind.__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        return False
    is_on_cpu = getattr(value, "is_cpu", False) or value.device.type == "cpu"
    if not is_on_cpu or value.layout != torch.strided or value.is_quantized:
        return False
    has_storage = getattr(torch._C, "_has_storage", None)  # which it lacks under `vmap`
    return not getattr(value, "is_nested", False) and (not has_storage or has_storage(value))
