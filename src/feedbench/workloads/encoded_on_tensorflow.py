"""From a sample's id to its encoded bytes, inside tf.data."""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.data.source import EncodedSource, FileSource, RecordSource


def reader(source: EncodedSource) -> Callable[[Any], Any]:
    if isinstance(source, FileSource):
        paths = _paths(source)
        return lambda row: tf.io.read_file(tf.gather(paths, row))
    if isinstance(source, RecordSource) and source.feature:
        return _from_examples(source, source.feature)
    return lambda row: tf.ensure_shape(
        tf.numpy_function(lambda number: source.sample(number).read(), [row], tf.string), []
    )


def _from_examples(source: RecordSource, feature: str) -> Callable[[Any], Any]:
    shards, places = _paths(source), tf.constant(source.spans[:, [0, 4]])

    def read(row: Any) -> Any:
        shard, start = tf.unstack(tf.gather(places, row))
        # Only the raw operator takes an offset. A buffer would read far past the one record.
        opened = tf.raw_ops.TFRecordDatasetV2(
            filenames=tf.gather(shards, shard),
            compression_type="",
            buffer_size=0,
            byte_offsets=start,
        )
        records = tf.data.experimental.from_variant(opened, tf.TensorSpec([], tf.string))
        wanted = {feature: tf.io.FixedLenFeature([], tf.string)}
        return tf.io.parse_single_example(records.take(1).get_single_element(), wanted)[feature]

    return read


def _paths(source: EncodedSource) -> Any:
    return tf.constant([os.fsencode(path) for path in source.files()])
