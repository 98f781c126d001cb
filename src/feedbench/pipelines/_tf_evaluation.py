"""tf.data for evaluation, where every epoch is the same and batches differ in size.

What it caches has the form of what training caches, so equal keys mean equal contents.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.data.source import ArraySource
from feedbench.pipelines import _tf_common as common
from feedbench.pipelines import _tf_rows
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import evaluation, on_tensorflow
from feedbench.workloads.workload import for_a_cache

Dataset = tf.data.Dataset


class Graphs:
    """`parts` is the module that `graphs_for` gives."""

    def __init__(self, schedule: Schedule, parts: Any) -> None:
        self._schedule, self._work, self._parts = schedule, schedule.work, parts
        self._edges = evaluation.edges(self._work, schedule.rank, schedule.world)
        self._share = common.shard(schedule)

    def one_pass(self, threads: int, cache: common.Cache | None = None) -> Any:
        work, steps = self._work, self._schedule.steps_per_epoch
        keep = cache or (lambda elements, _: elements)
        if isinstance(work.source, ArraySource):
            load = _tf_rows.loader(work, work.recipe.before_cache)
            blocks = self._with_ids(Dataset.range(steps)).map(
                lambda _, ids: load(ids), common.parallel(threads)
            )
            finish = on_tensorflow.on_rows(work.recipe.after_cache)
            stored = keep(blocks, self._edges.tolist()).repeat(self._schedule.epochs)
            return stored.map(lambda ids, rows: (ids, finish(rows)))
        step_of = np.zeros(len(work), np.int64)
        step_of[self._share] = np.repeat(np.arange(steps), np.diff(self._edges))
        table = tf.constant(step_of)
        decode = self._parts.decoder(for_a_cache(work) if cache else work)
        stored = keep(Dataset.from_tensor_slices(self._share).map(decode, threads), None)
        samples = stored.repeat(self._schedule.epochs).map(
            lambda *sample: (tf.gather(table, sample[0]), self._finished(sample)), threads
        )
        return self._batched(samples).map(lambda _, batch: batch)

    def numbered(self, numbers: Any, threads: int) -> Any:
        """For the service: from the numbers of steps, through the epochs, to (number, batch)."""
        work, steps = self._work, self._with_ids(numbers)
        if isinstance(work.source, ArraySource):
            load = _tf_rows.loader(work, work.recipe.operations)
            return steps.map(lambda number, ids: (number, load(ids)), common.parallel(threads))
        decode = self._parts.decoder(work)
        rows = steps.flat_map(lambda n, ids: Dataset.from_tensor_slices(ids).map(lambda r: (n, r)))
        return self._batched(rows.map(lambda n, row: (n, self._finished(decode(row))), threads))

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

    def _batched(self, samples: Any) -> Any:
        """From (number, sample) to (number, batch). Only clips need the padding."""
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
