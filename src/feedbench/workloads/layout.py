"""Says what a workload's batches and cached samples hold: their keys, shapes and dtypes."""

from typing import Any

import numpy as np

from feedbench.data.source import Array, ArraySource
from feedbench.workloads import recipe
from feedbench.workloads.workload import Workload

Shape = tuple[int | None, ...]
_WHOLE = np.dtype(np.int64)


def columns(work: Workload) -> dict[str, tuple[Shape, np.dtype[Any]]]:
    """Returns the shape and dtype of each key. None is a length that differs between batches."""
    rows = (None if work.is_evaluation else work.batch_size,)
    fixed = {"id": (rows, _WHOLE), "x": ((*rows, *work.model.input_shape), work.recipe.dtype)}
    if work.recipe.predicts_next:
        return {**fixed, "y": (fixed["x"][0], _WHOLE)}
    if not work.model.reads_sequences:
        labels = work.source.labels
        return {**fixed, "y": ((*rows, *labels.shape[1:]), labels.dtype)}
    return {**fixed, "y": ((*rows, None), _WHOLE), "x_len": (rows, _WHOLE), "y_len": (rows, _WHOLE)}


def cached_form(work: Workload) -> tuple[int, np.dtype[Any]]:
    """Returns how many sides a sample has when it is cached, and its dtype."""
    source, operations = work.source, work.recipe.before_cache
    if isinstance(source, ArraySource) and not operations:
        return len(source.array.shape) - 1, source.array.dtype
    return len(recipe.shape_after(operations)), recipe.dtype_after(operations)


def x_shape(work: Workload, ids: Array) -> tuple[int, ...]:
    longest = 0 if work.lengths is None else int(work.lengths[ids].max())
    return (len(ids), *(side or longest for side in work.model.input_shape))


def load(work: Workload, ids: Array) -> int:
    """Returns what a step's time is in proportion to: its samples, or their padded frames."""
    return len(ids) * (
        1 if work.lengths is None else int(work.lengths.take(ids, mode="clip").max())
    )
