"""Hands a worker's batch to the training process, in shared memory that is used again.

PyTorch makes a new segment for each tensor of each batch, and fresh pages cost more than a crop.
Here a segment is sent once, and its first byte says whether that process still has the batch in it.
"""

import os
import uuid
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.utils._pytree import tree_map_only

from feedbench.data.source import Array

_FREE, _SENT, _GIVEN_UP = range(3)
_HEADER_BYTES = 64  # which keeps the batch aligned
_MOST_SEGMENTS = 16
_BY_VALUE_BYTES = 200_000  # a smaller tensor is quicker to pickle than to share
_IN_NUMPY = (torch.float32, torch.float64, torch.int64, torch.int32, torch.uint8, torch.bool)
_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_count_fork)


@dataclass(frozen=True)
class ArrivesAs:
    """A function call that is made as it is unpickled, and whose result takes its place."""

    function: Callable[..., Any]
    arguments: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.arguments


class Inbox:
    """Keeps the segments of one iterator's workers mapped in the training process."""

    def __init__(self) -> None:
        self.name = uuid.uuid4().hex
        self.segments: dict[int, dict[str, Any]] = {}  # by the worker's process id, and by name
        _inboxes[self.name] = self


_inboxes: weakref.WeakValueDictionary[str, Inbox] = weakref.WeakValueDictionary()


class _Segment:
    def __init__(self, size: int) -> None:
        storage = torch.UntypedStorage._new_shared(_HEADER_BYTES + size)
        self.tensor = torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)
        self.bytes, self.size = self.tensor.numpy(), size
        self.name, self.was_sent = uuid.uuid4().hex, False
        self.lent: Callable[[], Array | None] = lambda: None

    def is_free(self) -> bool:
        return bool(self.bytes[0] == _FREE) and self.lent() is None


class Segments:
    """A worker's shared memory."""

    def __init__(self, inbox: str | None) -> None:
        # With no `inbox`, a segment is sent with each of its batches.
        self._inbox = inbox
        self._segments: list[_Segment] = []

    def lend(self, size: int) -> Array:
        """Returns bytes that nothing in this process or the training process is using."""
        if torch.multiprocessing.get_sharing_strategy() == "file_system":
            # A worker ends without removing the files that it holds.
            return np.empty(size, np.uint8)
        kept = [each for each in self._segments if each.bytes[0] != _GIVEN_UP]
        free = [each for each in kept if each.is_free()]
        fitting = [each for each in free if size <= each.size]
        chosen = min(fitting, key=lambda each: each.size) if fitting else _Segment(size)
        dropped = [chosen] if fitting else free
        self._segments = [*(each for each in kept if each not in dropped), chosen][-_MOST_SEGMENTS:]
        lent = _past_header(chosen.bytes, size)
        chosen.lent = weakref.ref(lent)
        return lent

    def packed(self, batch: Any) -> Any:
        """Returns what to send in place of a batch that this worker has just collated."""
        return tree_map_only(torch.Tensor, self._packed, batch)

    def _packed(self, tensor: Any) -> Any:
        is_plain = type(tensor) is torch.Tensor and tensor.layout == torch.strided
        if not is_plain or not tensor.is_cpu or tensor.requires_grad:
            return tensor
        for segment in self._segments:
            if tensor.data_ptr() == segment.tensor.data_ptr() + _HEADER_BYTES:
                segment.bytes[0] = _SENT
                form = tensor.dtype, tuple(tensor.shape)
                return ArrivesAs(_borrowed, (self._to_send(segment), *form))
        if tensor.nbytes <= _BY_VALUE_BYTES and tensor.dtype in _IN_NUMPY:
            return ArrivesAs(_copied, (tensor.numpy(),))
        return tensor

    def _to_send(self, segment: _Segment) -> Any:
        if not self._inbox:
            return segment.tensor
        new, segment.was_sent = None if segment.was_sent else segment.tensor, True
        names = [each.name for each in self._segments]
        return ArrivesAs(_from_inbox, (self._inbox, os.getpid(), names, segment.name, new))


def _from_inbox(inbox: str, worker: int, names: list[str], name: str, new: Any) -> Any:
    """Returns a segment, and forgets those that its worker no longer has among its `names`."""
    if not (found := _inboxes.get(inbox)):
        return new  # the iterator is gone, so nothing will read the batch
    known = found.segments.get(worker, {}) | ({} if new is None else {name: new})
    found.segments[worker] = {each: known[each] for each in names if each in known}
    return known[name]


def _past_header(segment: Array, size: int) -> Array:
    # Through a memoryview, so that every view and tensor of the batch keeps this array alive.
    return np.frombuffer(segment.data, np.uint8, size, _HEADER_BYTES)


def _copied(values: Array) -> Any:
    return torch.from_numpy(values).clone()


def _borrowed(segment: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    if segment is None:
        return None
    whole = segment.numpy()
    lent = _past_header(whole, int(np.prod(shape)) * dtype.itemsize)
    weakref.finalize(lent, _give_back, whole, _forks).atexit = False
    return torch.from_numpy(lent).view(dtype).view(shape).detach()  # a view refuses `detach_`


def _give_back(segment: Array, forks: int) -> None:
    # A process that was forked meanwhile may still read the batch.
    segment[0] = _FREE if forks == _forks else _GIVEN_UP
