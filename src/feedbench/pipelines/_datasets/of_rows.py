"""The tf.data graphs for an array, which is gathered a batch at a time."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.data.rows import ArraySource
from feedbench.data.source import Array
from feedbench.pipelines._datasets import common
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import on_tensorflow as lowered
from feedbench.workloads.workload import Workload

Dataset = tf.data.Dataset
batch_ids, batched, stored = common.batch_ids, common.batched, common.stored


def uncached(schedule: Schedule, threads: int) -> Any:
    load = loader(schedule.work, schedule.work.recipe.operations)
    steps = common.epochs(schedule).flat_map(
        lambda epoch: Dataset.from_tensor_slices(common.batch_ids(schedule, epoch))
    )
    return steps.map(load, common.parallel(threads))


def numbered(work: Workload, steps: Any, threads: int) -> Any:
    load = loader(work, work.recipe.operations)
    return steps.map(lambda number, _, ids: (number, load(ids)), common.parallel(threads))


def cached(
    schedule: Schedule, shard: Array, cache: common.Cache, threads: int, mixed_batches: int
) -> Any:
    """Returns batches from a cache of blocks, since an element would cost more than its row."""
    work, size = schedule.work, schedule.work.batch_size
    block_count = max(1, schedule.steps_per_epoch // mixed_batches)
    edges = np.arange(block_count + 1) * schedule.steps_per_epoch // block_count * size
    edges[-1] = len(shard)
    load, shard_ids = loader(work, work.recipe.before_cache), tf.constant(shard)

    def block_batches(number: Any, element: Any) -> Any:
        ids, rows = element
        order = common.order(schedule, tf.size(ids, tf.int64), [work.seed, number])
        positions = tf.reshape(order[: tf.size(ids) // size * size], [-1, size])
        return Dataset.from_tensor_slices(positions).map(
            lambda at: (tf.gather(ids, at), tf.gather(rows, at))
        )

    spans = Dataset.from_tensor_slices((edges[:-1], edges[1:]))
    blocks = cache(spans.map(lambda start, end: load(shard_ids[start:end])), shard, edges.tolist())
    numbered = common.passes(schedule).flat_map(
        lambda first: blocks.repeat(schedule.epochs).enumerate(first * block_count)
    )
    # The next block is read while this one's batches are served.
    batches = numbered.prefetch(1).flat_map(block_batches)
    finish = lowered.on_rows(work.recipe.after_cache)
    return batches.map(lambda ids, rows: (ids, finish(rows)), common.parallel(threads))


def decoder(work: Workload) -> Callable[[Any], Any]:
    load = loader(work, work.recipe.before_cache)
    return lambda row: (row, load(row[None])[1][0])


def augmented(work: Workload, sample: Any, epoch: Any) -> Any:
    row, kept = sample
    return row, lowered.on_rows(work.recipe.after_cache)(kept[None])[0]


def loader(work: Workload, operations: Any) -> Callable[[Any], Any]:
    assert isinstance(work.source, ArraySource)
    gather, apply = lowered.gatherer(work.source), lowered.on_rows(operations)
    return lambda ids: (ids, apply(gather(ids)))
