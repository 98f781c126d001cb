"""Lowers recipes to TensorFlow operators, for use inside tf.data. Draws and rows are here."""

import functools
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from feedbench.data.pixels import PixelSource
from feedbench.data.rows import ArraySource
from feedbench.data.source import Array, Source
from feedbench.workloads import recipe, words
from feedbench.workloads.workload import Workload, random_bits, stream_keys

_tensors: WeakKeyDictionary[Source, Any] = WeakKeyDictionary()


def draws(work: Workload, ids: Any, epoch: Any) -> dict[str, Any]:
    """Returns the same numbers as `Workload.draws`, as tensors."""
    bounds = work.recipe.draw_bounds
    if not bounds:
        return {}
    if work.is_evaluation:
        middles = work.recipe.middle_draws
        return {name: tf.fill(tf.shape(ids), middle) for name, middle in middles.items()}
    bits = random_bits(
        tf.constant(stream_keys(work.seed, len(bounds))),
        tf.cast(epoch, tf.uint64),
        tf.cast(ids, tf.uint64)[..., None],
        tf.bitwise.right_shift,
        tf.bitwise.bitwise_xor,
    )
    values = tf.cast(bits % np.array(list(bounds.values()), np.uint64), tf.int32)
    return dict(zip(bounds, tf.unstack(values, axis=-1), strict=True))


def gatherer(source: ArraySource | PixelSource) -> Callable[[Any], Any]:
    """Returns a function from ids to their rows.

    It calls Python for rows in a file, which no operator of TensorFlow's reads at random.
    """
    array = source.array
    if isinstance(array, np.ndarray):
        tensor = _as_tensor(source, array)
        return lambda ids: tf.gather(tensor, ids)
    dtype = tf.string if array.dtype == object else tf.as_dtype(array.dtype)
    return lambda ids: tf.ensure_shape(
        tf.numpy_function(array.__getitem__, [ids], dtype, stateful=False),
        [*ids.shape, *array.shape[1:]],
    )


def on_rows(operations: Sequence[recipe.Operation]) -> Callable[[Any], Any]:
    """Returns a function that applies the operations to a whole batch of an array's rows."""
    rule = recipe.find(recipe.Tokenize, operations)
    table = rule and (_lasting_table if tf.executing_eagerly() else _word_table)(rule)

    def apply(rows: Any) -> Any:
        for operation in operations:
            match operation:
                case recipe.Flatten():
                    rows = tf.reshape(rows, [-1, rows.shape[1:].num_elements()])
                case recipe.ToFloat(full_scale):
                    rows = tf.cast(rows, tf.float32) * (1 / full_scale)
                case recipe.Tokenize(_, length):
                    rows = _tokens(rows, table, length)
                case recipe.NextTokens(first):
                    rows = tf.cast(rows, tf.int32) - first
        return rows

    return apply


def _word_table(rule: recipe.Tokenize) -> Any:
    entries = tf.lookup.KeyValueTensorInitializer(
        list(rule.numbers), list(rule.numbers.values()), tf.string, tf.int32
    )
    return tf.lookup.StaticHashTable(entries, recipe.UNKNOWN)


# TensorFlow frees only anonymous tables, and those cannot be sent to a service.
_lasting_table = functools.cache(_word_table)


def _tokens(texts: Any, table: Any, length: int) -> Any:
    spaced = tf.strings.regex_replace(tf.strings.lower(texts), f"[{words.MARKS}]", r" \0 ")
    split = tf.raw_ops.StringSplitV2(input=spaced, sep="")
    kept = split.indices[:, 1] < length
    return tf.scatter_nd(  # into zeros, which are the padding
        split.indices[kept], table.lookup(split.values[kept]), [split.shape[0], length]
    )


def _as_tensor(source: Source, array: Array) -> Any:
    """Returns one copy of the array for all the towers' datasets, as long as it is not edited."""
    if not tf.executing_eagerly() or array.dtype == object:
        return tf.constant(array)
    if source not in _tensors or not np.array_equal(_tensors[source], array):
        _tensors[source] = tf.constant(array)
    return _tensors[source]
