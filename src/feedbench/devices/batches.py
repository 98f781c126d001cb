"""Reads batches whose framework is not known in advance."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from feedbench.data.source import Array

_MOST_COLUMNS = 4


def to_array(value: Any) -> Array:
    """Returns any framework's tensor as a NumPy copy, since a pipeline may reuse its buffers."""
    if hasattr(type(value), "detach"):  # on the type, since TensorFlow is slow to say no
        return np.array(value.numpy(force=True))
    return np.asarray(value.numpy()) if hasattr(value, "numpy") else np.array(value)


def is_iterable(value: object) -> bool:
    """Returns whether a value is iterable, without `iter`, which would start its workers."""
    return isinstance(value, Iterable) or hasattr(value, "__getitem__")


def sample_count(batch: Any) -> int:
    """Returns the length of a batch's first array. What holds no array counts as one sample."""
    if (shape := getattr(batch, "shape", None)) is not None:
        shape = shape() if callable(shape) else shape
        return int(shape[0]) if len(shape) else 1
    if isinstance(batch, Mapping):
        parts = [batch["id"]] if "id" in batch else list(batch.values())
        return max(map(sample_count, parts), default=1)
    if not isinstance(batch, tuple | list) or not batch:
        return 1
    # A DataLoader gives [x, y] and DALI [{...}]; any other list holds the samples themselves.
    if isinstance(batch, list) and len(batch) > _MOST_COLUMNS:
        return len(batch)
    first = batch[0]
    if isinstance(first, Mapping) or hasattr(first, "shape"):
        is_scalar = getattr(first, "ndim", 1) == 0
        return len(batch) if is_scalar and isinstance(batch, list) else sample_count(first)
    if isinstance(first, tuple | list) and len({type(each) for each in first}) == 1:
        return len(first)  # a column of strings, or of arrays that differ in shape
    return len(batch) if isinstance(batch, list) else 1
