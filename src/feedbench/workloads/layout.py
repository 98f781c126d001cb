"""What is in a batch: its keys, their shapes and dtypes, and all that needs no decoding."""

from typing import TYPE_CHECKING, Any

import numpy as np

from feedbench.data.source import Array, ArraySource
from feedbench.workloads import recipe

if TYPE_CHECKING:
    from feedbench.workloads.workload import Workload

Shape = tuple[int | None, ...]
_WHOLE = np.dtype(np.int64)


def columns(work: "Workload") -> dict[str, tuple[Shape, np.dtype[Any]]]:
    """None is a length that differs between batches."""
    rows = (None if work.is_evaluation else work.batch_size,)
    fixed = {"id": (rows, _WHOLE), "x": ((*rows, *work.model.input_shape), work.recipe.dtype)}
    if work.recipe.predicts_next:
        return {**fixed, "y": (fixed["x"][0], _WHOLE)}
    if not work.model.reads_sequences:
        labels = work.source.labels
        return {**fixed, "y": ((*rows, *labels.shape[1:]), labels.dtype)}
    return {**fixed, "y": ((*rows, None), _WHOLE), "x_len": (rows, _WHOLE), "y_len": (rows, _WHOLE)}


def cached_form(work: "Workload") -> tuple[int, np.dtype[Any]]:
    """How many sides a sample has before the cache, and its dtype."""
    source, operations = work.source, work.recipe.before_cache
    if isinstance(source, ArraySource) and not operations:
        return len(source.array.shape) - 1, source.array.dtype
    return len(recipe.shape_after(operations)), recipe.dtype_after(operations)


def x_shape(work: "Workload", ids: Array) -> tuple[int, ...]:
    longest = 0 if work.lengths is None else int(work.lengths[ids].max())
    return (len(ids), *(side or longest for side in work.model.input_shape))


def load(work: "Workload", ids: Array) -> int:
    """What a step's time is in proportion to: its samples, or their padded frames."""
    return len(ids) * (
        1 if work.lengths is None else int(work.lengths.take(ids, mode="clip").max())
    )


def targets(work: "Workload", ids: Array) -> dict[str, Array]:
    """A batch without its `id` and what the recipe makes."""
    if work.recipe.predicts_next:
        return {}
    labels = work.source.labels[ids]
    if work.lengths is None:
        return {"y": labels}
    lengths = labels.lengths
    places = np.arange(lengths.max())
    is_filled = places < lengths[:, None]
    y = np.zeros(is_filled.shape, np.int64)
    y[is_filled] = labels.values[(labels.starts[:, None].astype(np.int64) + places)[is_filled]]
    return {"y": y, "x_len": work.lengths[ids], "y_len": lengths}


def padded(samples: list[Array]) -> Array:
    """Stacked, with zeros after each up to the longest."""
    first = samples[0]
    stacked = np.zeros((len(samples), max(map(len, samples)), *first.shape[1:]), first.dtype)
    for row, sample in zip(stacked, samples, strict=True):
        row[: len(sample)] = sample
    return stacked
