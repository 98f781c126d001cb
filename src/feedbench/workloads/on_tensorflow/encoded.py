"""Reads encoded images with TensorFlow's operators, and tells which ones those can decode."""

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.data import limits
from feedbench.data.encoded import EncodedSource, FileSource, RecordSource
from feedbench.errors import FeedbenchError

_JPEG_START, _JPEG_SCAN, _JPEG_END = b"\xff\xd8\xff", b"\xff\xda", b"\xff\xd9"
_PNG_START, _PNG_END = b"\x89PNG", b"IEND\xaeB`\x82"
_PNG_DEPTH_AND_COLOUR_AT, _PLAIN_PNGS = 24, [b"\x08\x00", b"\x08\x02"]  # 8-bit grey and RGB


def reader(source: EncodedSource) -> Callable[[Any], Any]:
    """Returns a function from a sample's id to its encoded bytes."""
    if source.work_in_python("tf.data"):
        return lambda row: tf.ensure_shape(
            from_python(lambda number: [source.sample(number).read()], [row], tf.string)[0], []
        )
    if isinstance(source, FileSource):
        paths = _paths(source)
        return lambda row: tf.io.read_file(tf.gather(paths, row))
    read = run_reader(source)
    return lambda row: tf.reshape(read(row, 1), [])


def run_reader(source: EncodedSource) -> Callable[[Any, Any], Any]:
    """Returns a function from an id and a count to the images of so many TFRecords from there."""
    assert isinstance(source, RecordSource)
    shards, places = _paths(source), tf.constant(source.spans[:, [0, 4]])
    wanted = {source.feature: tf.io.FixedLenFeature([], tf.string)}

    def read(row: Any, count: Any) -> Any:
        shard, start = tf.unstack(tf.gather(places, row))
        # Only the raw operator takes an offset. A buffer would read far past the last record.
        opened = tf.raw_ops.TFRecordDatasetV2(
            filenames=tf.gather(shards, shard),
            compression_type="",
            buffer_size=0,
            byte_offsets=start,
        )
        records = tf.data.experimental.from_variant(opened, tf.TensorSpec([], tf.string))
        run = records.take(count).batch(count, drop_remainder=True).get_single_element()
        return tf.io.parse_example(run, wanted)[source.feature]

    return read


def from_python(call: Callable[..., Any], inputs: list[Any], *dtypes: Any) -> list[Any]:
    """Calls Python in a graph. A FeedbenchError keeps its message, and gains no traceback."""

    def guarded(*values: Any) -> list[Any]:
        try:
            return [b"", *call(*values)]
        except FeedbenchError as error:
            return [os.fsencode(str(error)), *(np.empty(0, t.as_numpy_dtype) for t in dtypes)]

    error, *results = tf.numpy_function(guarded, inputs, [tf.string, *dtypes])
    with tf.control_dependencies([tf.raw_ops.Assert(condition=error == "", data=[error])]):
        return [tf.identity(each) for each in results]


def is_plain_jpeg(contents: Any) -> Any:
    def has_its_end() -> Any:  # a thumbnail has an end too, but before the last scan
        return tf.size(_split(_split(contents, _JPEG_SCAN)[-1], _JPEG_END)) > 1

    def is_usual() -> Any:
        height, width, channels = tf.unstack(tf.io.extract_jpeg_shape(contents, tf.int64))
        return (channels < 4) & (height * width <= limits.IMAGE_PIXELS)

    is_jpeg = _bytes_at(contents, 0, 3) == _JPEG_START
    is_ended = tf.cond(is_jpeg & ~_ends_with(contents, _JPEG_END), has_its_end, lambda: is_jpeg)
    return tf.cond(is_ended, is_usual, lambda: False)


def is_plain_png(contents: Any) -> Any:
    is_whole = (_bytes_at(contents, 0, 4) == _PNG_START) & _ends_with(contents, _PNG_END)
    return is_whole & tf.reduce_any(_bytes_at(contents, _PNG_DEPTH_AND_COLOUR_AT, 2) == _PLAIN_PNGS)


def _bytes_at(contents: Any, place: Any, count: int) -> Any:
    return tf.strings.substr(contents, tf.minimum(place, tf.strings.length(contents)), count)


def _ends_with(contents: Any, mark: bytes) -> Any:
    place = tf.maximum(tf.strings.length(contents) - len(mark), 0)
    return tf.strings.substr(contents, place, len(mark)) == mark


def _split(contents: Any, mark: bytes) -> Any:
    return tf.raw_ops.StringSplitV2(input=[contents], sep=mark).values


def _paths(source: EncodedSource) -> Any:
    return tf.constant([os.fsencode(path) for path in source.files()])
