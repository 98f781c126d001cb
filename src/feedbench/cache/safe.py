"""tf.data's own caches, wrapped so that they are complete or absent."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from feedbench.cache import counting, isolation, keys, size, users_code
from feedbench.cache.claim import Claim
from feedbench.cache.clean_exit import stopped_at_exit
from feedbench.cache.lineage import NO_FILES, Lineage
from feedbench.cache.store import Directory
from feedbench.data.own import OwnSource
from feedbench.data.source import Array
from feedbench.workloads.workload import Workload

Dataset = tf.data.Dataset
without_autograph = tf.autograph.experimental.do_not_convert


def in_memory(elements: Any) -> Any:
    if isolation.current:
        elements = counting.counted(elements, isolation.current.meter_in_memory())
    return isolation.plain_cache(elements)


def rehearse(work: Workload) -> None:
    """An error inside tf.data comes late and is TensorFlow's, so a random `load` is sought now."""
    if isinstance(work.source, OwnSource) and not isolation.current:  # a job is being timed
        work.source.rehearse()


def shard_on_disk(
    work: Workload, shard: Array, shuffle: bool, about: str, directory: Directory
) -> Callable[[Any, object], Any]:
    """Gives a function of the shard's elements and their layout. `about` names the shard."""
    part = about, work.seed, work.batch_size, shuffle

    def before_filling() -> float:
        rehearse(work)
        return size.predict(work).disk_bytes * len(shard) / len(work)

    def cache(elements: Any, layout: object) -> Any:
        key, lineage, check = keys.identity(work, shard, layout, part)
        return on_disk(elements, lambda: key, about, directory, before_filling, lineage, check)

    return cache


@without_autograph
def on_disk(
    elements: Any,
    key: Callable[[], str],
    about: str,
    directory: Directory,
    predict: Callable[[], float],
    lineage: Lineage | None = NO_FILES,
    require_unchanged: Callable[[], None] = users_code.no_check,
) -> Any:
    """`key` is asked at each epoch's start and end. `predict` is called if the cache has to be
    filled, and gives its bytes. With no `lineage`, the cache ends with this process.
    """
    store = isolation.store_at(directory, None if lineage else key())
    claim = Claim(store, key, about, lineage or NO_FILES, require_unchanged, _passes_checksums)
    if not claim.is_complete():
        claim.store.require_writable()
        size.require_disk(predict(), claim.store.root)
    if isolation.current:
        meter = isolation.current.meter_on_disk((claim.store, key()), claim.files)
        elements = counting.counted(elements, meter)

    def tell(method: Callable[[Path], None], prefix: Any) -> None:
        tf.numpy_function(lambda name: method(Path(os.fsdecode(name))), [prefix], [])

    def sealed(prefix: Any) -> Any:
        tell(claim.end_epoch, prefix)
        return elements.take(0)

    def one_epoch(_: Any) -> Any:
        prefix = tf.numpy_function(lambda: os.fsencode(claim.begin_epoch()), [], tf.string)
        prefix.set_shape([])
        watched = _watched_for_errors(elements, lambda: tell(claim.lost_nothing, prefix))
        cached = isolation.plain_cache(watched, prefix)
        return cached.concatenate(Dataset.from_tensors(prefix).flat_map(sealed))

    epoch = Dataset.range(1).flat_map(one_epoch).with_options(elements.options())
    count = int(elements.cardinality())
    return stopped_at_exit(with_length(epoch, count) if count >= 0 else epoch)


def with_length(dataset: Any, length: int) -> Any:
    """A wrong length raises. The zip ends that, or a loop that ignores errors would never end."""
    asserted = dataset.apply(tf.data.experimental.assert_cardinality(length))
    return Dataset.zip(asserted, Dataset.range(length + 1)).map(lambda element, _: element)


def _watched_for_errors(elements: Any, if_none: Callable[[], None]) -> Any:
    """A loop may carry on after an error, and tf.data would then finish a cache with a hole in it.

    `enumerate` numbers the failed attempts too, so at an end mark its count tells if any failed.
    """
    end = Dataset.from_tensors(tf.experimental.Optional.empty(elements.element_spec))
    marked = elements.map(lambda *parts: _optional(elements, parts)).concatenate(end).enumerate()

    def count(delivered: Any, numbered: Any) -> tuple[Any, Any]:
        attempts, element = numbered
        tf.cond(~element.has_value() & tf.equal(attempts, delivered), if_none, lambda: None)
        return delivered + 1, element

    counted = marked.scan(tf.constant(0, tf.int64), count)
    return counted.take_while(lambda each: each.has_value()).map(lambda each: each.get_value())


def _optional(elements: Any, parts: tuple[Any, ...]) -> Any:
    # `map` unpacks a plain tuple, and nothing else.
    whole = parts if type(elements.element_spec) is tuple else parts[0]
    return tf.experimental.Optional.from_value(whole)


def _passes_checksums(prefix: Path) -> bool:
    try:
        reader = tf.train.load_checkpoint(str(prefix))
        for name in reader.get_variable_to_dtype_map():
            reader.get_tensor(name)
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError):
        return False
    return True
