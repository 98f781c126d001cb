"""A Pending is a tensor that another thread is still writing. Any use of it waits for that."""

from concurrent.futures import Future
from functools import cache
from typing import Any

import torch
from torch.utils._pytree import tree_map


class Pending(torch.Tensor):
    """It has no memory of its own, so not even a call that goes round both hooks reads too soon."""

    target: Any
    written: Future[None]

    @classmethod
    def __torch_function__(
        cls, function: Any, _: Any, arguments: Any = (), keywords: Any = None
    ) -> Any:
        arguments, keywords = tree_map(_when_written, (arguments, keywords or {}))
        return function(*arguments, **keywords)

    __torch_dispatch__ = __torch_function__


def of(real: Any, written: Future[None]) -> Pending:
    kind: type = type(real)
    pending: Pending = torch.Tensor._make_wrapper_subclass(
        _pending_kind(kind), real.shape, dtype=real.dtype
    )
    pending.target, pending.written = real, written
    return pending


@cache
def _pending_kind(kind: type) -> type:
    return Pending if kind is torch.Tensor else type(kind.__name__, (Pending, kind), {})


def _when_written(value: Any) -> Any:
    if not isinstance(value, Pending):
        return value
    value.written.result()
    return value.target
