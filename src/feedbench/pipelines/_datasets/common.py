"""The parts that the tf.data graphs for rows, samples and clips share."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.cache.tf_stages import stopped_at_exit, with_length
from feedbench.data.source import Array
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._streaming.order import in_shuffled_blocks
from feedbench.workloads import buckets, evaluation, layout
from feedbench.workloads.on_host import aligned_bytes
from feedbench.workloads.workload import Workload

Dataset = tf.data.Dataset
# Takes one epoch's elements, their ids, and whatever decides how samples are grouped into them.
Cache = Callable[[Any, Array, object], Any]


def passes(schedule: Schedule) -> Any:
    """Returns a dataset of one element: the first epoch of a pass, which each iterator moves on."""
    upcoming = tf.Variable(schedule.next_epoch, dtype=tf.int64, trainable=False)
    return Dataset.range(1).map(lambda _: upcoming.assign_add(schedule.epochs) - schedule.epochs)


def epochs(schedule: Schedule) -> Any:
    return passes(schedule).flat_map(lambda first: Dataset.range(first, first + schedule.epochs))


def order(schedule: Schedule, count: Any, seed: list[Any]) -> Any:
    in_order = tf.range(count, dtype=tf.int64)
    if not schedule.shuffle:
        return in_order
    return tf.random.experimental.stateless_shuffle(in_order, tf.stack(seed))


def batch_ids(schedule: Schedule, epoch: Any) -> Any:
    """Returns this replica's ids for an epoch, with a row for each batch."""
    work = schedule.work
    ids = order(schedule, len(work), [work.seed, epoch])
    ids = ids[: schedule.steps_per_epoch * schedule.world * work.batch_size]
    return tf.reshape(ids, [-1, schedule.world, work.batch_size])[:, schedule.rank]


def shard(schedule: Schedule) -> Array:
    """Returns the ids that this replica caches, in the order in which they are stored.

    A stream's are in the order in which they enter its shuffle buffer.
    """
    work, world, random = schedule.work, schedule.world, np.random.default_rng(schedule.work.seed)
    if work.is_evaluation:
        return evaluation.share(work, schedule.rank, world)
    if mixing_buffer(schedule):
        ids = in_shuffled_blocks(work, len(work) // world * world, random)
        return np.split(ids, world)[schedule.rank]
    if work.lengths is None:
        ids = random.permutation(len(work)) if schedule.shuffle else np.arange(len(work))
        return ids[schedule.rank :: world][: len(work) // world]
    # Dealt by length, so that every replica has a clip from the same bucket in the same place.
    ids = buckets.by_length(work.lengths)[len(work) % world :][schedule.rank :: world]
    return random.permutation(ids) if schedule.shuffle else ids


def stored(schedule: Schedule, ids: Array) -> Any:
    """Returns what a `decoder` takes for each of these ids, which is the id."""
    return Dataset.from_tensor_slices(ids)


def mixing_buffer(schedule: Schedule) -> int:
    """Returns the size of the shuffle buffer, or 0 unless it shuffles a stream."""
    return (schedule.streaming.shuffle_buffer or 0) * schedule.shuffle


def shuffle_seed(work: Workload, epoch: Any) -> Any:
    return epoch * 1009 + work.seed + 1


def parallel(threads: int) -> int | None:
    """Returns `num_parallel_calls`. None maps in the prefetch thread, which saves a hand-over."""
    return threads if threads > 1 else None


def untuned() -> Any:
    options = tf.data.Options()
    options.autotune.enabled = False
    return options


def batched(schedule: Schedule, samples: Any) -> Any:
    return samples.batch(schedule.work.batch_size, drop_remainder=True)


def by_number(work: Workload, samples: Any) -> Any:
    """Turns (number, sample) into (number, batch)."""
    batches = samples.batch(work.batch_size, drop_remainder=True)
    return batches.map(lambda numbers, batch: (numbers[0], batch))


def finished(batches: Any, schedule: Schedule, prefetch: int) -> Any:
    """Adds labels, a length and a prefetch to batches of ids, x and, for clips, x_len."""
    work = schedule.work
    if work.lengths is not None:
        texts = work.source.labels.packed()
        y_lens, starts = (tf.constant(each, tf.int64) for each in (texts.lengths, texts.starts))
        labels = tf.constant(np.append(texts.values, 0).astype(np.int32))
    elif not work.recipe.predicts_next:
        labels = tf.constant(work.source.labels)

    def labelled(ids: Any, x: Any, x_len: Any = None) -> dict[str, Any]:
        batch = {"id": ids, "x": x, "x_len": x_len}
        if x_len is not None:
            y_len = batch["y_len"] = tf.gather(y_lens, ids)
            along = tf.range(tf.reduce_max(y_len))
            places = tf.where(
                along < y_len[:, None], tf.gather(starts, ids)[:, None] + along, len(texts.values)
            )
            batch["y"] = tf.cast(tf.gather(labels, places), tf.int64)
        elif work.recipe.predicts_next:
            batch |= {"x": x[:, :-1], "y": tf.cast(x[:, 1:], tf.int64)}
        else:
            batch["y"] = tf.gather(labels, ids)
        shapes = layout.columns(work)
        return {key: tf.ensure_shape(batch[key], shape) for key, (shape, _) in shapes.items()}

    dataset = with_length(batches.map(labelled), len(schedule))
    options = untuned()
    if schedule.world > 1:  # or a strategy would drop most of what is this replica's share already
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return stopped_at_exit(dataset.prefetch(prefetch).with_options(options))


class _HoldingArray(np.ndarray[Any, Any]):
    kept: object


def tensor_holding(kept: object) -> Any:
    """Returns a uint8 tensor that keeps `kept` alive until TensorFlow frees the tensor's memory.

    `Dataset.from_generator` could do that, but under Python 3.11 it fixes malloc's mmap threshold
    at 128 kB for the whole process, which halves the speed at which images are decoded.
    """
    array = aligned_bytes(1).view(_HoldingArray)
    array.kept = kept
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
