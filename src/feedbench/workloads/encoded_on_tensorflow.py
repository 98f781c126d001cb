"""From a sample's id to its encoded bytes, inside tf.data."""

import os
from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.data.source import EncodedSource, FileSource


def reader(source: EncodedSource) -> Callable[[Any], Any]:
    if isinstance(source, FileSource):
        paths = _paths(source)
        return lambda row: tf.io.read_file(tf.gather(paths, row))
    return lambda row: tf.ensure_shape(
        tf.numpy_function(lambda number: source.sample(number).read(), [row], tf.string), []
    )


def _paths(source: EncodedSource) -> Any:
    return tf.constant([os.fsencode(path) for path in source.files()])
