"""Adds stages to a tf.data dataset: a clean stop at exit, a count of its bytes, a length."""

import atexit
import gc
import os
from typing import Any
from weakref import WeakSet

import tensorflow as tf

from feedbench.cache.meter import Counts, Meter

Dataset = tf.data.Dataset
without_autograph = tf.autograph.experimental.do_not_convert
_datasets: WeakSet[Any] = WeakSet()
os.register_at_fork(after_in_child=_datasets.clear)  # a child has none of their threads


def stopped_at_exit(dataset: Any) -> Any:
    """Has the iterators of a dataset, and of any that is built on it, stopped before Python ends.

    Python kills a thread that calls it during shutdown, and the iterator that owns the thread then
    waits for it for ever. So a program could hang on leaving a loop early, or on any error in it.
    """
    _datasets.add(dataset)
    return dataset


@atexit.register
def _stop_iterators() -> None:
    kinds = set(tf.data.Iterator.__subclasses__())
    for iterator in [each for each in gc.get_objects() if type(each) in kinds] if _datasets else []:
        dataset: Any = getattr(iterator, "_dataset", None)
        if _is_built_on_ours(dataset) and not tf.is_symbolic_tensor(iterator._iterator_resource):
            # A traceback may hold the iterator, so it is emptied instead of deleted.
            with tf.device(iterator._iterator_resource.device):
                empty = dataset.take(0)._variant_tensor
                tf.raw_ops.MakeIterator(dataset=empty, iterator=iterator._iterator_resource)


def _is_built_on_ours(dataset: Any) -> bool:
    layer = set() if dataset is None else {dataset}
    while layer and layer.isdisjoint(_datasets):
        layer = {below for each in layer for below in each._inputs()}
    return bool(layer)


@without_autograph
def counted(elements: Any, meter: Meter) -> Any:
    """Counts what enters a cache into a meter. Its files lag: the writer holds megabytes back."""
    with tf.init_scope(), tf.device("/CPU:0"):
        if not tf.executing_eagerly():  # a Session would have to initialise the counter
            return elements
        if meter.counter is None:
            meter.counter = tf.Variable(Counts(), dtype=tf.float64, trainable=False)

    def count(place: Any, element: Any) -> Any:
        size, at = element_bytes(element), tf.cast(place, tf.float64)
        carried = tf.where(place > 0, meter.counter, meter.counter * [0, 0, 0, 0, 1, 1])
        starts = tf.cast(place < 1, tf.float64)
        meter.counter.assign(carried + tf.stack([1, size, size * size, size * at, starts, size]))
        return element

    return elements.enumerate().map(count)


def element_bytes(element: Any) -> Any:
    total = tf.constant(0, tf.float64)
    for part in tf.nest.flatten(element, expand_composites=True):
        if part is not None and part.dtype == tf.string:
            total += tf.reduce_sum(tf.cast(tf.strings.length(part), tf.float64))
        elif part is not None and part.dtype.is_numpy_compatible:
            total += tf.cast(tf.size(part, tf.int64), tf.float64) * part.dtype.size
    return total


def with_length(dataset: Any, length: int) -> Any:
    """Declares a dataset's length, so that any other length raises an error.

    The zip ends the dataset after that error, or a loop that ignores errors would never end.
    """
    asserted = dataset.apply(tf.data.experimental.assert_cardinality(length))
    return Dataset.zip(asserted, Dataset.range(length + 1)).map(lambda element, _: element)
