"""Runs a user's per-sample functions inside tf.data, which has to call back into Python."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow as tf

from feedbench.workloads import on_host, recipe
from feedbench.workloads.workload import Workload


def loader(
    work: Workload, operations: Sequence[recipe.Operation]
) -> Callable[[Any, Mapping[str, Any]], Any]:
    """Returns a function from an id and its draws to a sample, which calls Python only once."""

    def load(draws: dict[str, int], row: Any) -> Any:
        sample = work.source.sample(int(row))
        return on_host.augmented(work, int(row), sample, draws) if draws else sample

    return lambda row, drawn: _in_python(load, drawn, [row], operations)


def augmented(work: Workload, row: Any, sample: Any, drawn: Mapping[str, Any]) -> Any:
    def augment(draws: dict[str, int], row: Any, sample: Any) -> Any:
        return on_host.augmented(work, int(row), sample, draws)

    return _in_python(augment, drawn, [row, sample], work.recipe.operations) if drawn else sample


def _in_python(
    function: Callable[..., Any],
    drawn: Mapping[str, Any],
    arguments: list[Any],
    operations: Sequence[recipe.Operation],
) -> Any:
    names = list(drawn)

    def call(*given: Any) -> Any:
        return function(dict(zip(names, map(int, given), strict=False)), *given[len(names) :])

    dtype = tf.as_dtype(recipe.dtype_after(operations))
    result = tf.numpy_function(call, [*drawn.values(), *arguments], dtype)
    return tf.ensure_shape(result, recipe.shape_after(operations))
