"""Recipes lowered to TensorFlow operators, for use inside tf.data."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.data import images
from feedbench.data.source import Array
from feedbench.workloads import draws as random_draws
from feedbench.workloads import recipe
from feedbench.workloads.workload import Workload


def draws(work: Workload, ids: Any, epoch: Any) -> dict[str, Any]:
    """The same numbers as `Workload.draws`."""
    bounds = work.recipe.draw_bounds
    bits = random_draws.random_bits(
        tf.constant(random_draws.stream_keys(work.seed, len(bounds))),
        tf.cast(epoch, tf.uint64),
        tf.cast(ids, tf.uint64)[..., None],
        tf.bitwise.right_shift,
        tf.bitwise.bitwise_xor,
    )
    values = tf.cast(bits % np.array(list(bounds.values()), np.uint64), tf.int32)
    return dict(zip(bounds, tf.unstack(values, axis=-1), strict=True))


def on_rows(operations: Sequence[recipe.Operation], rows: Any) -> Any:
    """For a whole batch of an array's rows."""
    for operation in operations:
        match operation:
            case recipe.Flatten():
                rows = tf.reshape(rows, [-1, rows.shape[1:].num_elements()])
            case recipe.ToFloat():
                rows = tf.cast(rows, tf.float32) * (1 / 255)
    return rows


def on_file(
    operations: Sequence[recipe.Operation], path: Any, is_odd: Any, drawn: Mapping[str, Any]
) -> Any:
    """For one image file. `is_odd` is None where no file needs the reference decoder."""
    if is_odd is None:
        image = _decode(path)
    else:
        image = tf.cond(is_odd, lambda: _decode_in_python(path), lambda: _decode(path))
    shape = tf.shape(image)
    kept = recipe.window(operations, shape[0], shape[1], drawn, tf.minimum)
    resized = tf.cast([kept.resized_height, kept.resized_width], tf.float32)
    # tf.image.resize(antialias=True) is this operator, without the translation that crops.
    image = tf.raw_ops.ScaleAndTranslate(
        images=image[None],
        size=[kept.size, kept.size],
        scale=resized / tf.cast(shape[:2], tf.float32),
        translation=-tf.cast([kept.top, kept.left], tf.float32),
        kernel_type="triangle",
        antialias=True,
    )
    image = tf.cast(tf.reshape(image, [kept.size, kept.size, 3]) + 0.5, tf.uint8)
    return image if kept.flip is None else _flip(image, kept.flip)


def on_image(operations: Sequence[recipe.Operation], image: Any, drawn: Mapping[str, Any]) -> Any:
    """For one image that is already decoded and square."""
    for operation in operations:
        match operation:
            case recipe.RandomCrop(size):
                # With channels folded into rows, the slice is one memcpy a row.
                rows = tf.reshape(image, [image.shape[0], -1])
                rows = tf.slice(rows, [drawn["crop_top"], 3 * drawn["crop_left"]], [size, 3 * size])
                image = tf.reshape(rows, [size, size, 3])
            case recipe.RandomFlip():
                image = _flip(image, drawn["flip"])
    return image


def _flip(image: Any, flip: Any) -> Any:
    # Reversing no axis at all hands the image on without a copy.
    return tf.reverse(image, tf.ones([flip], tf.int32))


def _decode(path: Any) -> Any:
    # This operator reads PNG too. Its default IDCT is coarser than every other library's.
    return tf.io.decode_jpeg(tf.io.read_file(path), channels=3, dct_method="INTEGER_ACCURATE")


def _decode_in_python(path: Any) -> Any:
    def decode(name: bytes) -> Array:
        return np.asarray(images.decode(os.fsdecode(name)))

    return tf.ensure_shape(tf.numpy_function(decode, [path], tf.uint8), [None, None, 3])
