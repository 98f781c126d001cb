"""Gives the keys, shapes and dtypes of a workload's batches, and synthetic ones that fit."""

from typing import Any

import numpy as np

from feedbench.data.rows import ArraySource
from feedbench.data.source import Array
from feedbench.workloads import recipe
from feedbench.workloads.workload import Workload, targets

Shape = tuple[int | None, ...]
_WHOLE = np.dtype(np.int64)
_DISTINCT_SAMPLES, _MOST_PADDED_SHAPES = 16, 64  # in synthetic batches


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
    frames = 1 if work.lengths is None else int(work.lengths.take(ids, mode="clip").max())
    return len(ids) * frames


def synthetic_batches(work: Workload, rank: int, world: int) -> list[dict[str, Array]]:
    """Returns the batches that a synthetic row makes once and then serves again and again."""
    few = work.reference(np.arange(min(len(work), _DISTINCT_SAMPLES)), 0)
    if work.lengths is None:
        rows = np.arange(work.batch_size) % len(few["id"])
        return [{key: column[rows] for key, column in few.items()}]
    # A step's time follows its padded length, so these have the lengths of a real epoch.
    frames = few["x"][0, : few["x_len"][0]]
    return [
        {"id": ids, "x": np.resize(frames, x_shape(work, ids)), **targets(work, ids)}
        for ids in work.batch_ids(0, rank, world)[:_MOST_PADDED_SHAPES]
    ]
