"""The tf.data graphs. Arrays are gathered a batch at a time; images are mapped in parallel."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import tensorflow as tf

from feedbench.data.source import ArraySource, FileSource
from feedbench.pipelines import _cache_meter
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import on_tensorflow as lowered
from feedbench.workloads.workload import Workload

Dataset = tf.data.Dataset
# Nothing here needs AutoGraph, which is slow and cannot parse `match`.
_without_autograph = tf.autograph.experimental.do_not_convert
_tensors: WeakKeyDictionary[ArraySource, Any] = WeakKeyDictionary()


@_without_autograph
def uncached(schedule: Schedule, threads: int, prefetch: int) -> Any:
    work, source = schedule.work, schedule.work.source
    operations, size = work.recipe.operations, work.batch_size

    def epoch_steps(epoch: Any) -> Any:
        order = _order(schedule, len(work), [work.seed, epoch])
        order = order[: schedule.steps_per_epoch * schedule.world * size]
        ids = tf.reshape(order, [-1, schedule.world, size])[:, schedule.rank]
        if isinstance(source, ArraySource):
            return Dataset.from_tensor_slices(ids)
        ids = tf.reshape(ids, [-1])
        return Dataset.from_tensor_slices((ids, lowered.draws(work, ids, epoch)))

    with tf.device("/CPU:0"):
        steps = _passes(schedule).flat_map(
            lambda first: Dataset.range(first, first + schedule.epochs)
        )
        steps = steps.flat_map(epoch_steps)
        if isinstance(source, ArraySource):
            array = _as_tensor(source)
            batches = steps.map(
                lambda ids: (ids, lowered.on_rows(operations, tf.gather(array, ids))),
                _parallel(threads),
            )
        else:
            load = _file_loader(source, operations)
            batches = steps.map(lambda row, drawn: (row, load(row, drawn)), threads)
            batches = batches.batch(size, drop_remainder=True)
        return _finished(batches, schedule, prefetch)


@_without_autograph
def cached(
    schedule: Schedule, threads: int, prefetch: int, mixed_batches: int, folder: Path | None
) -> Any:
    """Caches in `folder`, or in memory. A replica keeps the same shard in every epoch."""
    work = schedule.work
    shard = np.arange(len(work))
    if schedule.shuffle:
        np.random.default_rng(work.seed).shuffle(shard)
    shard = shard[schedule.rank :: schedule.world][: len(work) // schedule.world]

    with tf.device("/CPU:0"):
        entered = tf.Variable(0, dtype=tf.int64, trainable=False)

        def cache(elements: Any) -> Any:
            def counted(ids: Any, x: Any) -> Any:
                added = 8 * tf.size(ids, tf.int64) + x.dtype.size * tf.size(x, tf.int64)
                with tf.control_dependencies([entered.assign_add(added)]):
                    return tf.identity(ids), x

            if folder is None:
                return elements.map(counted).cache()
            return elements.cache(os.fsencode(folder / "cache"))

        build = _cached_rows if isinstance(work.source, ArraySource) else _cached_images
        batches = build(schedule, shard, cache, threads, mixed_batches)
        dataset = _finished(batches, schedule, prefetch)
    if folder is None:
        _cache_meter.attach(dataset, lambda: int(entered))
    else:
        _cache_meter.attach(dataset, lambda: _cache_meter.folder_bytes(folder))
    return dataset


def _cached_rows(
    schedule: Schedule, shard: Any, cache: Callable[[Any], Any], threads: int, mixed_batches: int
) -> Any:
    """One element a row would cost more than the row, so the cache holds blocks of batches."""
    work, size = schedule.work, schedule.work.batch_size
    assert isinstance(work.source, ArraySource)
    block_count = max(1, schedule.steps_per_epoch // mixed_batches)
    edges = np.arange(block_count + 1) * schedule.steps_per_epoch // block_count * size
    edges[-1] = len(shard)
    array, shard = _as_tensor(work.source), tf.constant(shard)

    def block(start: Any, end: Any) -> Any:
        ids = shard[start:end]
        return ids, lowered.on_rows(work.recipe.before_cache, tf.gather(array, ids))

    def block_batches(number: Any, element: Any) -> Any:
        ids, rows = element
        order = _order(schedule, tf.size(ids, tf.int64), [work.seed, number])
        positions = tf.reshape(order[: tf.size(ids) // size * size], [-1, size])
        return Dataset.from_tensor_slices(positions).map(
            lambda at: (tf.gather(ids, at), tf.gather(rows, at))
        )

    blocks = cache(Dataset.from_tensor_slices((edges[:-1], edges[1:])).map(block))
    numbered = _passes(schedule).flat_map(
        lambda first: blocks.repeat(schedule.epochs).enumerate(first * block_count)
    )
    # The next block is read while this one's batches are served.
    batches = numbered.prefetch(1).flat_map(block_batches)
    return batches.map(
        lambda ids, rows: (ids, lowered.on_rows(work.recipe.after_cache, rows)), _parallel(threads)
    )


def _cached_images(
    schedule: Schedule, shard: Any, cache: Callable[[Any], Any], threads: int, mixed_batches: int
) -> Any:
    work, size = schedule.work, schedule.work.batch_size
    assert isinstance(work.source, FileSource)
    load = _file_loader(work.source, work.recipe.before_cache)
    images = cache(Dataset.from_tensor_slices(shard).map(lambda row: (row, load(row, {})), threads))
    used = schedule.steps_per_epoch * size

    def one_pass(first: Any) -> Any:
        mixed = images
        if schedule.shuffle:
            # tf.data fuses shuffle and repeat, which refills the buffer as the last epoch drains.
            mixed = mixed.shuffle(mixed_batches * size, seed=first * 1009 + work.seed + 1)
        return mixed.repeat(schedule.epochs).enumerate(first * len(shard))

    def augment(number: Any, element: Any) -> Any:
        row, image = element
        drawn = lowered.draws(work, row, number // len(shard))
        return row, lowered.on_image(work.recipe.after_cache, image, drawn)

    samples = _passes(schedule).flat_map(one_pass)
    if used < len(shard):
        # Not `take`: a cache is complete only once it has been read to its end.
        samples = samples.filter(lambda number, _: number % len(shard) < used)
    return samples.map(augment, threads).batch(size, drop_remainder=True)


def _as_tensor(source: ArraySource) -> Any:
    """One copy for all the towers' datasets."""
    if not tf.executing_eagerly():
        return tf.constant(source.array)
    if source not in _tensors:
        _tensors[source] = tf.constant(source.array)
    return _tensors[source]


def _passes(schedule: Schedule) -> Any:
    """One element: the first epoch of this pass, which moves on with each new iterator."""
    upcoming = tf.Variable(schedule.next_epoch, dtype=tf.int64, trainable=False)
    return Dataset.range(1).map(lambda _: upcoming.assign_add(schedule.epochs) - schedule.epochs)


def _order(schedule: Schedule, count: Any, seed: list[Any]) -> Any:
    order = tf.range(count, dtype=tf.int64)
    if not schedule.shuffle:
        return order
    return tf.random.experimental.stateless_shuffle(order, tf.stack(seed))


def _file_loader(source: FileSource, operations: Any) -> Callable[[Any, Any], Any]:
    paths = tf.constant([os.fsencode(path) for path in source.paths])
    needs_reference = source.needs_reference_decoder()
    odd = tf.constant(needs_reference) if needs_reference.any() else None
    return lambda row, drawn: lowered.on_file(
        operations, tf.gather(paths, row), None if odd is None else tf.gather(odd, row), drawn
    )


def _parallel(threads: int) -> int | None:
    """A plain map runs in the prefetch thread, which saves a hand-over for each batch."""
    return threads if threads > 1 else None


def _finished(batches: Any, schedule: Schedule, prefetch: int) -> Any:
    work: Workload = schedule.work
    labels, rows = tf.constant(work.source.labels), (work.batch_size,)

    def labelled(ids: Any, x: Any) -> dict[str, Any]:
        ids, x = tf.ensure_shape(ids, rows), tf.ensure_shape(x, rows + work.model.input_shape)
        return {"id": ids, "x": x, "y": tf.gather(labels, ids)}

    options = tf.data.Options()
    options.autotune.enabled = False
    dataset = batches.map(labelled).apply(tf.data.experimental.assert_cardinality(len(schedule)))
    return dataset.prefetch(prefetch).with_options(options)
