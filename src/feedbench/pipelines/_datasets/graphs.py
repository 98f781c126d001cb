"""Puts the tf.data pipelines together, from the graphs for each kind of source."""

from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.cache import isolation, keys, size, tf_cache
from feedbench.cache.store import Directory
from feedbench.cache.tf_stages import without_autograph
from feedbench.data.own import OwnSource
from feedbench.data.source import Array
from feedbench.pipelines._datasets import common, of_clips, of_rows, of_samples, of_streams
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import evaluation, on_tensorflow
from feedbench.workloads.workload import Workload, for_a_cache

Dataset = tf.data.Dataset


def graphs_for(schedule: Schedule) -> Any:
    """Returns the module that has the graphs for a kind of source, or for a stream.

    It has `uncached` and `cached`, and the parts `stored`, `decoder`, `augmented` and `batched`.
    For the service it has `numbered`. Except for a stream, that turns a dataset of (number, epoch,
    ids) into one of (number, batch), and the ids are from its `batch_ids`.
    """
    source = schedule.work.source
    if source.is_gathered:
        return of_rows
    if schedule.streaming.requests or source.needs_streaming:
        return of_streams
    return of_clips if source.kind == "clip" else of_samples


# Nothing here needs AutoGraph, which is slow and cannot parse `match`.
@without_autograph
def built(
    schedule: Schedule,
    threads: int,
    prefetch: int,
    cache: common.Cache | None = None,
    mixed_batches: int = 0,
) -> Any:
    """Returns a whole pipeline. One with a `cache` shuffles `mixed_batches` batches at a time."""
    with tf.device("/CPU:0"):
        graphs = graphs_for(schedule)
        if schedule.work.is_evaluation:
            batches = EvaluationGraphs(schedule, graphs).one_pass(threads, cache)
        elif cache:
            batches = graphs.cached(schedule, common.shard(schedule), cache, threads, mixed_batches)
        else:
            batches = graphs.uncached(schedule, threads)
        return common.finished(batches, schedule, prefetch)


def memory_cache(work: Workload) -> common.Cache:
    _refuse_random_load(work)
    return lambda elements, *_: tf_cache.in_memory(elements)


def disk_cache(schedule: Schedule, directory: Directory) -> common.Cache:
    work, world = schedule.work, schedule.world
    about = f"{work.name} on {work.source.origin}, shard {schedule.rank + 1} of {world}"
    about += ", for evaluation" if work.is_evaluation else ""
    if buffer := common.mixing_buffer(schedule):
        about += f", through a shuffle buffer of {buffer:,}"
    part = about, work.seed, work.batch_size, schedule.shuffle

    def cache(elements: Any, shard: Array, layout: object) -> Any:
        def predict() -> float:
            _refuse_random_load(work)
            return size.predict(work).disk_bytes * len(shard) / len(work)

        key, lineage, check = keys.identity(work, shard, layout, part)
        on_disk = tf_cache.DiskCache(lambda: key, about, directory, lineage, check)
        return on_disk.of(elements, predict)

    return cache


def _refuse_random_load(work: Workload) -> None:
    # An error inside tf.data would come late, and be TensorFlow's.
    if isinstance(work.source, OwnSource) and not isolation.current:  # a job is being timed
        work.source.rehearse()


class EvaluationGraphs:
    """The graphs for evaluation, where every epoch is the same and batches differ in size.

    `parts` is what `graphs_for` returns. What they cache has the form of what training caches, so
    equal keys mean equal contents.
    """

    def __init__(self, schedule: Schedule, parts: Any) -> None:
        self._schedule, self._work, self._parts = schedule, schedule.work, parts
        self._edges = evaluation.edges(self._work, schedule.rank, schedule.world)
        self._share = common.shard(schedule)

    def one_pass(self, threads: int, cache: common.Cache | None = None) -> Any:
        work, steps = self._work, self._schedule.steps_per_epoch
        keep = cache or (lambda elements, *_: elements)
        if work.source.is_gathered:
            load = of_rows.loader(work, work.recipe.before_cache)
            blocks = self._with_ids(Dataset.range(steps)).map(
                lambda _, ids: load(ids), common.parallel(threads)
            )
            finish = on_tensorflow.on_rows(work.recipe.after_cache)
            stored = keep(blocks, self._share, self._edges.tolist()).repeat(self._schedule.epochs)
            return stored.map(lambda ids, rows: (ids, finish(rows)))
        step_of = np.zeros(len(work), np.int64)
        step_of[self._share] = np.repeat(np.arange(steps), np.diff(self._edges))
        table = tf.constant(step_of)
        decode = self._parts.decoder(for_a_cache(work) if cache else work)
        decoded = self._parts.stored(self._schedule, self._share).map(decode, threads)
        stored = keep(decoded, self._share, None)
        samples = stored.repeat(self._schedule.epochs).map(
            lambda *sample: (tf.gather(table, sample[0]), self._finished(sample)), threads
        )
        return self.batched(samples).map(lambda _, batch: batch)

    def numbered(self, numbers: Any, threads: int) -> Any:
        """Turns the numbers of a service's steps, through the epochs, into (number, batch)."""
        work, steps = self._work, self._with_ids(numbers)
        if work.source.is_gathered:
            load = of_rows.loader(work, work.recipe.operations)
            return steps.map(lambda number, ids: (number, load(ids)), common.parallel(threads))
        decode = self._parts.decoder(work)
        rows = steps.flat_map(lambda n, ids: Dataset.from_tensor_slices(ids).map(lambda r: (n, r)))
        return self.batched(rows.map(lambda n, row: (n, self._finished(decode(row))), threads))

    def _with_ids(self, numbers: Any) -> Any:
        ids, edges = tf.constant(self._share), tf.constant(self._edges)

        def look_up(number: Any) -> Any:
            step = number % self._schedule.steps_per_epoch
            return number, ids[edges[step] : edges[step + 1]]

        return numbers.map(look_up)

    def _finished(self, sample: Any) -> Any:
        if not self._work.recipe.after_cache:
            return sample
        return self._parts.augmented(self._work, sample, 0)

    def batched(self, samples: Any) -> Any:
        """Turns (number, sample) into (number, batch). Only clips need the padding."""
        sizes, most = tf.constant(np.diff(self._edges)), self._work.batch_size

        def batch(number: Any, window: Any) -> Any:
            alone = window.map(lambda _, sample: sample)
            whole = alone.batch(most) if self._work.lengths is None else alone.padded_batch(most)
            return whole.map(lambda *columns: (number, columns))

        return samples.group_by_window(
            lambda number, _: number,
            batch,
            window_size_func=lambda number: sizes[number % self._schedule.steps_per_epoch],
        )
