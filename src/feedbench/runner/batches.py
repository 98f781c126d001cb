"""Reading batches whose framework is not known in advance."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from feedbench.data.source import Array


def to_array(value: Any) -> Array:
    """A copy, since a pipeline may reuse its buffers."""
    if hasattr(value, "detach"):
        value = value.detach().cpu()
    return np.array(value.numpy() if hasattr(value, "numpy") else value)


def framework_of(value: object) -> str | None:
    packages = {kind.__module__.partition(".")[0] for kind in type(value).__mro__}
    return next((name for name in ("tensorflow", "torch") if name in packages), None)


def sample_count(batch: Any) -> int:
    """The length of the batch's first array. What holds no array counts as one sample."""
    if (shape := getattr(batch, "shape", None)) is not None:
        shape = shape() if callable(shape) else shape
        return int(shape[0]) if len(shape) else 1
    if isinstance(batch, Mapping):
        parts = [batch["id"]] if "id" in batch else list(batch.values())
        return max(map(sample_count, parts), default=1)
    if isinstance(batch, tuple) and batch:
        return sample_count(batch[0])
    if isinstance(batch, list) and batch:
        # A DataLoader gives [x, y] and DALI [{...}]; any other list holds the samples themselves.
        first = batch[0]
        columns = len(batch) <= 4 and (isinstance(first, Mapping) or np.ndim(first) > 0)
        return sample_count(first) if columns else len(batch)
    return 1
