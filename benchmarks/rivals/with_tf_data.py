"""tf.data: feedbench's builders, which use only its operators, and a graph over decoded images."""

from functools import partial

import numpy as np
import tensorflow as tf

import feedbench as fb
from rivals import CORES, EPOCHS, Rival, decoded


def rivals(work, cached):
    threads = [4 * CORES, 16 * CORES]
    if not cached:
        return [_stock("datasets", threads=[*threads, CORES], prefetch=[2, 8])]
    return [
        _stock("datasets_memory", threads=threads),  # each setting has to fill a cache
        _stock("datasets_disk", threads=threads, prefetch=[2, 8]),
        Rival("tf.data", from_memory, {"threads": [*threads, "auto"], "prefetch": [2, 8]}),
    ]


def _stock(name, **axes):
    return Rival(name, partial(getattr(fb.pipelines, name), epochs=EPOCHS), axes)


def from_memory(work, threads, prefetch):
    count, stored_side = decoded.images(work).shape[:2]
    # With channels folded into rows, a crop is one memcpy a row, straight out of the array.
    rows = tf.constant(decoded.images(work).reshape(count * stored_side, -1))
    labels, side = tf.constant(work.source.labels), work.model.input_shape[0]

    def plan(epoch):
        ids = work.batch_ids(int(epoch)).ravel()
        drawn = work.draws(ids, int(epoch))
        corners = np.stack([ids * stored_side + drawn["crop_top"], 3 * drawn["crop_left"]], 1)
        return ids, corners.astype(np.int32), drawn["flip"][:, None]

    def samples(epoch):
        planned = tf.numpy_function(plan, [epoch], [tf.int64, tf.int32, tf.int32])
        shapes = [None], [None, 2], [None, 1]
        return tf.data.Dataset.from_tensor_slices(tuple(map(tf.ensure_shape, planned, shapes)))

    def crop(row, corner, flip):
        image = tf.reshape(tf.slice(rows, corner, [side, 3 * side]), [side, side, 3])
        return row, tf.reverse(image, tf.ones(flip, tf.int32))  # no axis, no copy

    calls = tf.data.AUTOTUNE if threads == "auto" else threads
    dataset = tf.data.Dataset.range(EPOCHS).flat_map(samples).map(crop, calls)
    dataset = dataset.batch(work.batch_size, drop_remainder=True)
    dataset = dataset.map(lambda ids, x: {"id": ids, "x": x, "y": tf.gather(labels, ids)})
    return dataset.prefetch(prefetch)
