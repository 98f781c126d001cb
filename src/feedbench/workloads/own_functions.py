"""Calls a user's per-sample functions, and holds each result to the shape of the first."""

from collections.abc import Mapping
from typing import Any

from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.workloads import recipe, reference
from feedbench.workloads.workload import Workload


def loaded(work: Workload, row: int) -> Array:
    return _checked(work, row, work.source.sample(row), "load", work.recipe.before_cache)


def augmented(work: Workload, row: int, sample: Array, draws: Mapping[str, Any]) -> Array:
    if not (operations := work.recipe.after_cache):
        return sample
    try:
        sample = reference.apply(operations, sample, draws)
    except Exception as error:
        raise FeedbenchError(
            f"`augment` raised {type(error).__name__} for {work.source.name_of(row)}: {error}"
        ) from error
    return _checked(work, row, sample, "augment", operations)


def _checked(
    work: Workload, row: int, sample: Array, role: str, operations: tuple[recipe.Operation, ...]
) -> Array:
    shape, dtype = recipe.shape_after(operations), recipe.dtype_after(operations)
    sides = zip(shape, sample.shape, strict=False)
    fits = sample.ndim == len(shape) and all(due in (None, side) for due, side in sides)
    if not fits or sample.dtype != dtype:
        raise FeedbenchError(
            f"`{role}` gave {sample.dtype} of shape {sample.shape} for "
            f"{work.source.name_of(row)}, but {dtype} of shape {shape} for the first sample. "
            "Make them alike."
        )
    return sample
