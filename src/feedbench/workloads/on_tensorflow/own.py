"""Runs a user's per-sample functions inside tf.data, which has to call back into Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from feedbench.workloads import on_host, recipe
from feedbench.workloads.workload import Workload

Operations = Sequence[recipe.Operation]


def loader(work: Workload, operations: Operations) -> Callable[[Any, Mapping[str, Any]], Any]:
    """Returns a function from an id and its draws to a sample, which calls Python only once."""
    return lambda row, drawn: _in_python(work, operations, row, drawn, [])


def augmented(work: Workload, row: Any, sample: Any, drawn: Mapping[str, Any]) -> Any:
    return _in_python(work, work.recipe.operations, row, drawn, [sample]) if drawn else sample


def _in_python(
    work: Workload, operations: Operations, row: Any, drawn: Mapping[str, Any], cached: list[Any]
) -> Any:
    """Loads a sample unless it is given in `cached`, and augments it if there are draws."""
    names, is_cached = list(drawn), bool(cached)

    def call(row: Any, *given: Any) -> Any:
        sample = given[-1] if is_cached else work.source.sample(int(row))
        draws = dict(zip(names, map(int, given), strict=False))
        return on_host.augmented(work, int(row), sample, draws) if draws else sample

    dtype = tf.as_dtype(recipe.dtype_after(operations))
    result = tf.numpy_function(call, [row, *drawn.values(), *cached], dtype)
    return tf.ensure_shape(result, recipe.shape_after(operations))
