"""The tf.data graphs for clips, which are mapped in parallel, then padded and masked by batch."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.data.encoded import ClipSource
from feedbench.data.source import Array
from feedbench.pipelines._datasets import common
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import buckets, on_tensorflow
from feedbench.workloads.on_tensorflow import clips as tf_clips
from feedbench.workloads.workload import Workload

Dataset = tf.data.Dataset
stored = common.stored
_MIXED_BATCHES_IN_EPOCH_0 = 2


def batch_ids(schedule: Schedule, epoch: Any) -> Any:
    """Returns this replica's ids for an epoch, with a row for each batch."""
    work, size, steps = schedule.work, schedule.work.batch_size, schedule.steps_per_epoch
    assert work.lengths is not None
    if schedule.shuffle:
        within = common.order(schedule, len(work), [work.seed, 2 * epoch])
        ids = tf.argsort(_bucket_of_each(schedule) * len(work) + within)
    else:
        ids = tf.constant(buckets.by_length(work.lengths))
    ids = tf.cast(ids[-steps * schedule.world * size :], tf.int64)
    ids = tf.reshape(ids, [steps, schedule.world, size])[:, schedule.rank]
    return tf.gather(ids, common.order(schedule, steps, [work.seed, 2 * epoch + 1]))


def uncached(schedule: Schedule, threads: int) -> Any:
    work, size = schedule.work, schedule.work.batch_size

    def one_epoch(epoch: Any) -> Any:
        ids = tf.reshape(batch_ids(schedule, epoch), [-1])
        return Dataset.from_tensor_slices(ids).map(lambda row: (epoch, row))

    load = decoder(work)
    clips = common.epochs(schedule).flat_map(one_epoch)
    batches = clips.map(lambda epoch, row: (epoch, load(row)), threads).padded_batch(size)
    return batches.map(lambda epochs, batch: augmented(work, batch, epochs[0]))


def numbered(work: Workload, steps: Any, threads: int) -> Any:
    def samples(number: Any, epoch: Any, ids: Any) -> Any:
        return Dataset.from_tensor_slices(ids).map(lambda row: (number, epoch, row))

    load = decoder(work)
    clips = steps.flat_map(samples).map(lambda n, epoch, row: (n, epoch, load(row)), threads)
    return clips.padded_batch(work.batch_size).map(
        lambda numbers, epochs, batch: (numbers[0], augmented(work, batch, epochs[0]))
    )


def cached(
    schedule: Schedule, shard: Array, cache: common.Cache, threads: int, mixed_batches: int
) -> Any:
    work = schedule.work
    clips = cache(Dataset.from_tensor_slices(shard).map(decoder(work), threads), shard, None)
    bucket_of = _bucket_of_each(schedule)

    def one_epoch(epoch: Any) -> Any:
        mixed = clips
        if schedule.shuffle:
            # The shard is in a random order already, so training can start as the cache fills.
            ahead = tf.where(epoch > 0, mixed_batches, _MIXED_BATCHES_IN_EPOCH_0)
            buffer = tf.cast(ahead, tf.int64) * work.batch_size
            mixed = mixed.shuffle(buffer, seed=common.shuffle_seed(work, epoch))
        batches = _bucketed(mixed, bucket_of, work.batch_size)
        return batches.map(lambda *batch: augmented(work, batch, epoch))

    return common.epochs(schedule).flat_map(one_epoch)


def decoder(work: Workload) -> Callable[[Any], Any]:
    assert isinstance(work.source, ClipSource)
    load = tf_clips.loader(work.source, work.recipe.before_cache)

    def decoded(row: Any) -> Any:
        features = load(row)
        return row, features, tf.shape(features, tf.int64)[0]

    return decoded


def augmented(work: Workload, sample: Any, epoch: Any) -> Any:
    """Masks one clip or a batch of them."""
    ids, x, frames = sample
    return ids, tf_clips.masked(x, frames, on_tensorflow.draws(work, ids, epoch)), frames


def batched(schedule: Schedule, samples: Any) -> Any:
    return _bucketed(samples, _bucket_of_each(schedule), schedule.work.batch_size)


def _bucketed(clips: Any, bucket_of: Any, size: int) -> Any:
    return clips.group_by_window(
        lambda row, *_: tf.gather(bucket_of, row),
        lambda _, window: window.padded_batch(size, drop_remainder=True),
        window_size=size,
    )


def _bucket_of_each(schedule: Schedule) -> Any:
    work = schedule.work
    assert work.lengths is not None
    return tf.constant(buckets.bucket_of_each(work.lengths, schedule.world * work.batch_size))
