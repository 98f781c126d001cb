"""A Pending is a tensor that has yet to be written. Any use of it has that done first."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_map


class Write:
    """The writing of one tensor, which is done by whichever thread comes to it first."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._lock = threading.Lock()
        self.error: Exception | None = None

    def finish(self) -> None:
        with self._lock:
            try:
                if self._work:
                    self._work()
            except Exception as error:
                self.error = error
            self._work = None


class Pending(torch.Tensor):
    """A tensor with no memory, so that not even a call that goes round both hooks reads early."""

    target: Any
    write: Write

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        arguments, keywords = tree_map(_when_written, (arguments, keywords or {}))
        return function(*arguments, **keywords)

    __torch_dispatch__ = __torch_function__


def of(real: Any, write: Write) -> Pending:
    kind: type = type(real)
    pending: Pending = torch.Tensor._make_wrapper_subclass(
        _pending_kind(kind), real.shape, dtype=real.dtype
    )
    pending.target, pending.write = real, write
    return pending


@cache
def _pending_kind(kind: type) -> type:
    return Pending if kind is torch.Tensor else type(kind.__name__, (Pending, kind), {})


def _when_written(value: Any) -> Any:
    if not isinstance(value, Pending):
        return value
    value.write.finish()
    if value.write.error:
        raise value.write.error
    return value.target
