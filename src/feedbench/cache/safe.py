"""tf.data's own caches, wrapped so that they are complete or absent."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from feedbench.cache import counting, isolation, size
from feedbench.cache.claim import Claim
from feedbench.cache.store import Directory

Dataset = tf.data.Dataset
without_autograph = tf.autograph.experimental.do_not_convert


def in_memory(elements: Any) -> Any:
    return isolation.plain_cache(counting.metered(elements, files=None))


@without_autograph
def on_disk(
    elements: Any, key: str, about: str, directory: Directory, predict: Callable[[], float]
) -> Any:
    """`predict` gives the bytes that filling the cache would take."""
    claim = Claim(isolation.store_at(directory), key, about, _passes_checksums)
    if not claim.is_complete():
        size.require_disk(predict(), claim.store.root)
    count = int(elements.cardinality())
    if count >= 0:
        # A loop that carries on after an error must not finish a cache that lacks a sample.
        elements = elements.apply(tf.data.experimental.assert_cardinality(count))
    elements = counting.metered(elements, claim.files)

    def sealed(prefix: Any) -> Any:
        tf.numpy_function(lambda name: claim.end_epoch(Path(os.fsdecode(name))), [prefix], [])
        return elements.take(0)

    def one_epoch(_: Any) -> Any:
        prefix = tf.numpy_function(lambda: os.fsencode(claim.begin_epoch()), [], tf.string)
        prefix.set_shape([])
        cached = isolation.plain_cache(elements, prefix)
        return cached.concatenate(Dataset.from_tensors(prefix).flat_map(sealed))

    epoch = Dataset.range(1).flat_map(one_epoch).with_options(elements.options())
    return epoch.apply(tf.data.experimental.assert_cardinality(count)) if count >= 0 else epoch


def _passes_checksums(prefix: Path) -> bool:
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        for name in reader.get_variable_to_dtype_map():
            reader.get_tensor(name)
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError):
        return False
    return True
