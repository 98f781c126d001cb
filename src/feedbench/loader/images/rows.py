"""Lends each sample its row of the batch, so that collating has nothing left to copy."""

import math
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.data._utils.collate import collate, collate_tensor_fn, default_collate_fn_map

from feedbench.data.source import Array

Lend = Callable[[int], Array]  # gives so many bytes


class Rows:
    """The memory of one batch: an array for the first image of each sample, and so on."""

    def __init__(self, size: int, lend: Lend, views: set[int]) -> None:
        # Only these `views` get rows. It takes out those for which that proves a waste.
        self._views = views
        self._size, self._lend, self._lock = size, lend, threading.Lock()
        self._arrays: dict[int, Array] = {}
        self._lent: dict[tuple[int, int], weakref.ref[Array]] = {}

    def row(self, view: int, place: int, shape: tuple[int, ...], dtype: Any) -> Array | None:
        """Returns a row for a sample's image, or None if it is taken or of another form."""
        if view not in self._views:
            return None
        with self._lock:
            if view not in self._arrays:
                size = self._size * math.prod(shape) * np.dtype(dtype).itemsize
                self._arrays[view] = self._lend(size).view(dtype).reshape(self._size, *shape)
            whole, earlier = self._arrays[view], self._lent.get((view, place))
            is_taken = place >= self._size or (earlier and earlier() is not None)
            if is_taken or whole.shape[1:] != shape or whole.dtype != dtype:
                return None
            row: Array = whole[place]
            self._lent[view, place] = weakref.ref(row)
            return row

    def collated(self, samples: list[Any]) -> Any:
        """Returns what `default_collate` would. It may empty the list."""
        if not self._arrays:
            return default_collate(samples)
        uncopied = []
        self._views -= self._arrays.keys() - self._views_in_use()

        def stacked(tensors: Sequence[Any], **keywords: Any) -> Any:
            for view, whole in self._arrays.items():
                if _are_rows(tensors, batch := torch.from_numpy(whole)):
                    del self._arrays[view]  # an image that is given twice makes two batches
                    uncopied.append(batch)
                    return batch
            return collate_tensor_fn(tensors, **keywords)

        is_stock = default_collate_fn_map[torch.Tensor] is collate_tensor_fn
        ours = {torch.Tensor: stacked} if is_stock else {}
        batch = collate(list(samples), collate_fn_map=default_collate_fn_map | ours)
        samples.clear()
        if kept := self._views_in_use():
            self._views -= kept  # or a dataset that keeps its samples would fill shared memory
            for each in uncopied:  # the loop must not change them
                each.set_(each.clone())
        return batch

    def _views_in_use(self) -> set[int]:
        return {view for (view, _), row in self._lent.items() if row() is not None}


def _are_rows(tensors: Sequence[Any], batch: Any) -> bool:
    if len(tensors) != len(batch) or tensors[0].layout != torch.strided:
        return False
    start, step, form = batch.data_ptr(), batch[0].nbytes, (batch.dtype, batch.shape[1:], False)
    with torch._C.DisableTorchFunctionSubclass():  # which would take longer than the rest
        are_in_place = all(
            isinstance(each, torch.Tensor)
            and each.data_ptr() == start + place * step
            and (each.dtype, each.shape, each.requires_grad) == form
            and each.is_contiguous()
            for place, each in enumerate(tensors)
        )
    return are_in_place and type(tensors[0][:0]) is torch.Tensor  # some classes outlast a stack
