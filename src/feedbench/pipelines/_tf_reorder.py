"""Puts batches back in order, since a service hands them over as its workers finish them."""

from typing import Any

import tensorflow as tf


def in_order(numbered: Any, first: int, most_held: int) -> Any:
    """From (number, tuple of tensors) in any order, to the tuples from number `first` on."""
    specs = numbered.element_spec[1]
    lost = (
        f"A batch is still missing after {most_held:,} later ones, so a worker of the tf.data "
        "service has stopped or stalled. Check the workers, then iterate again."
    )

    def arrive(state: Any, element: Any) -> Any:
        (due, numbers, held), (number, batch) = state, element
        # Of the old state, so that it fails again for a loop that ignores errors.
        with tf.control_dependencies([tf.Assert(tf.size(numbers) < most_held, [lost])]):
            later = tf.cast(numbers > number, tf.int32)
        places = [tf.range(tf.size(numbers)) + later, tf.reduce_sum(1 - later)]
        numbers = tf.dynamic_stitch(places, [numbers, number])
        held = tf.dynamic_stitch(places, [held, box(batch)])
        ready = tf.math.count_nonzero(numbers == due + tf.range(tf.size(numbers, tf.int64)))
        return (due + ready, numbers[ready:], held[ready:]), held[:ready]

    def box(tensors: Any) -> Any:
        # Boxes are moved about without a copy of what is in them.
        return tf.raw_ops.OptionalFromValue(components=list(tensors))

    def unbox(boxed: Any) -> Any:
        types, shapes = [spec.dtype for spec in specs], [spec.shape for spec in specs]
        return tuple(
            tf.raw_ops.OptionalGetValue(optional=boxed, output_types=types, output_shapes=shapes)
        )

    nothing = (tf.constant(first, tf.int64), tf.zeros([0], tf.int64), box([0])[None][:0])
    return numbered.scan(nothing, arrive).unbatch().map(unbox)
