"""Counts what enters a cache. Its files cannot: the writer holds megabytes back."""

from typing import Any

import tensorflow as tf

from feedbench.cache.meter import Counts, Meter


@tf.autograph.experimental.do_not_convert
def counted(elements: Any, meter: Meter) -> Any:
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
