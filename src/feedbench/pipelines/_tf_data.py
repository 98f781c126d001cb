"""The tf.data pipelines, put together from the graph for each kind of source."""

from typing import Any

import tensorflow as tf

from feedbench.cache import safe
from feedbench.cache.store import Directory
from feedbench.data.source import Array, ArraySource, ClipSource
from feedbench.pipelines import _tf_clips, _tf_evaluation, _tf_rows, _tf_samples
from feedbench.pipelines import _tf_common as common
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads.workload import Workload


def graphs_for(work: Workload) -> Any:
    """A module with `uncached` and `cached`, and the parts `decoder`, `augmented` and `batched`.

    For the service it has `batch_ids`, and `numbered`, which turns a dataset of (number, epoch,
    ids) into one of (number, batch).
    """
    if isinstance(work.source, ArraySource):
        return _tf_rows
    return _tf_clips if isinstance(work.source, ClipSource) else _tf_samples


# Nothing here needs AutoGraph, which is slow and cannot parse `match`.
@safe.without_autograph
def uncached(schedule: Schedule, threads: int, prefetch: int) -> Any:
    with tf.device("/CPU:0"):
        graphs = graphs_for(schedule.work)
        if schedule.work.is_evaluation:
            batches = _tf_evaluation.Graphs(schedule, graphs).one_pass(threads)
        else:
            batches = graphs.uncached(schedule, threads)
        return common.finished(batches, schedule, prefetch)


def in_memory(schedule: Schedule, threads: int, prefetch: int) -> Any:
    safe.rehearse(schedule.work)
    # Shuffling what is in memory already moves only references, so the whole shard is mixed.
    whole_shard = schedule.steps_per_epoch + 1
    shard = common.shard(schedule)
    return _cached(
        schedule, shard, lambda each, _: safe.in_memory(each), threads, prefetch, whole_shard
    )


def on_disk(
    schedule: Schedule, threads: int, prefetch: int, mixed_batches: int, directory: Directory
) -> Any:
    work, world, shard = schedule.work, schedule.world, common.shard(schedule)
    about = f"{work.name} on {work.source.origin}, shard {schedule.rank + 1} of {world}"
    about += ", for evaluation" if work.is_evaluation else ""
    cache = safe.shard_on_disk(work, shard, schedule.shuffle, about, directory)
    return _cached(schedule, shard, cache, threads, prefetch, mixed_batches)


@safe.without_autograph
def _cached(
    schedule: Schedule,
    shard: Array,
    cache: common.Cache,
    threads: int,
    prefetch: int,
    mixed_batches: int,
) -> Any:
    with tf.device("/CPU:0"):
        graphs = graphs_for(schedule.work)
        if schedule.work.is_evaluation:
            batches = _tf_evaluation.Graphs(schedule, graphs).one_pass(threads, cache)
        else:
            batches = graphs.cached(schedule, shard, cache, threads, mixed_batches)
        return common.finished(batches, schedule, prefetch)
