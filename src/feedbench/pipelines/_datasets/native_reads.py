"""Reads images ahead with tf.data's own operators: TFRecords by blocks, and others one by one."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.data import blocks
from feedbench.machine.cores import cores_per_replica
from feedbench.pipelines._datasets import common
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads.on_tensorflow import encoded

Dataset = tf.data.Dataset


def passes(schedule: Schedule) -> Callable[[Any], Any]:
    """Returns a function from a pass's first epoch to all its (id, contents)."""
    read, buffer = reader(schedule), common.mixing_buffer(schedule)
    ids_of = _in_shuffled_blocks if buffer else common.batch_ids

    def one_pass(first: Any) -> Any:
        epochs = iter(Dataset.range(first, first + schedule.epochs))
        samples = Dataset.range(1).flat_map(
            lambda _: read(tf.reshape(ids_of(schedule, epochs.get_next()), [-1]))
        )
        if buffer:
            # tf.data fuses shuffle and repeat, which refills the buffer as the last epoch drains.
            samples = samples.shuffle(buffer, seed=common.shuffle_seed(schedule.work, first))
        return samples.repeat(schedule.epochs)

    return one_pass


def reader(schedule: Schedule) -> Callable[[Any], Any]:
    """Returns a function from ids to a dataset of their (id, contents), in the same order."""
    source: Any = schedule.work.source
    requests = schedule.streaming.requests or cores_per_replica(schedule.world)
    if not schedule.streaming.shuffle_buffer:
        read = encoded.reader(source)
        return lambda ids: Dataset.from_tensor_slices(ids).map(lambda n: (n, read(n)), requests)
    # A run is records that follow one another in a block, so it ends where one was left out.
    goes_on = (np.diff(source.blocks) == 0) & (np.diff(source.spans[:, 3]) == 1)
    follows, read_run = tf.constant(np.append(False, goes_on)), encoded.run_reader(source)

    def in_runs(ids: Any) -> Any:
        is_next = tf.concat([[False], ids[1:] == ids[:-1] + 1], 0) & tf.gather(follows, ids)
        edges = tf.concat([tf.where(~is_next)[:, 0], [tf.size(ids, tf.int64)]], 0)
        runs = Dataset.from_tensor_slices((tf.gather(ids, edges[:-1]), edges[1:] - edges[:-1]))
        read = runs.map(lambda row, n: (tf.range(row, row + n), read_run(row, n)), requests)
        return read.unbatch()

    return in_runs


def _in_shuffled_blocks(schedule: Schedule, epoch: Any) -> Any:
    """Returns this replica's ids as `order.in_shuffled_blocks` would, for a graph."""
    work = schedule.work
    assert work.source.blocks is not None
    edges = blocks.edges(work.source.blocks)
    shuffled = common.order(schedule, len(edges) - 1, [work.seed, 2 * epoch])
    ids = tf.ragged.range(tf.gather(edges, shuffled), tf.gather(edges, shuffled + 1)).flat_values
    used = schedule.steps_per_epoch * schedule.world * work.batch_size
    is_used = common.order(schedule, len(work), [work.seed, 2 * epoch + 1]) < used
    return tf.reshape(ids[is_used], [schedule.world, -1])[schedule.rank]
