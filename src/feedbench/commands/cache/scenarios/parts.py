"""The sound parts that a scenario puts together, in the right order or a wrong one."""

import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.cache.tf_stages import without_autograph
from feedbench.pipelines import _datasets
from feedbench.pipelines._datasets import common, graphs
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import buckets
from feedbench.workloads.workload import Workload

Dataset = tf.data.Dataset


class Parts:
    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._work = schedule, schedule.work
        self._graphs = graphs.graphs_for(self._work)
        self._settings = _datasets.DiskSettings().resolved(self._work, schedule.world)
        shard, lengths = common.shard(schedule), self._work.lengths
        by_length = shard if lengths is None else shard[buckets.by_length(lengths[shard])]
        # Whole batches, so that epochs can follow one another in one stream.
        left_over = by_length[: len(shard) % self._work.batch_size]
        if lengths is not None:
            bucket_of = buckets.bucket_of_each(lengths, schedule.world * self._work.batch_size)
            left_over = shard[bucket_of[shard] == 0][: len(left_over)]
        self.ids, self.ids_by_length = (
            Dataset.from_tensor_slices(ids[~np.isin(ids, left_over)]) for ids in (shard, by_length)
        )

    def path(self, name: str) -> str:
        """The runner's temporary folder lasts from one job to the next, and no longer."""
        return f"{tempfile.gettempdir()}/{name}-{self._schedule.rank}-of-{self._schedule.world}"

    def decoded(self, ids: Any) -> Any:
        return ids.map(self._graphs.decoder(self._work), common.parallel(self._settings.threads))

    def shuffled(self, samples: Any, batches: int | None = None) -> Any:
        if not self._schedule.shuffle:
            return samples
        buffer = (batches or self._settings.shuffle_batches) * self._work.batch_size
        return samples.shuffle(buffer, common.shuffle_seed(self._work, 0))

    def augmented(self, samples: Any) -> Any:
        count = len(self.ids)
        return samples.enumerate(self._schedule.next_epoch * count).map(
            lambda number, sample: self._graphs.augmented(self._work, sample, number // count)
        )

    def finished(self, samples: Any) -> Any:
        batches = self._graphs.batched(self._schedule, samples).take(len(self._schedule))
        return common.finished(batches, self._schedule, self._settings.prefetch)


def builder(samples: Callable[..., Any]) -> Callable[..., Any]:
    """Makes a builder of a function from Parts to an endless dataset of augmented samples."""

    def build(
        work: Workload,
        rank: int = 0,
        world: int = 1,
        shuffle: bool = True,
        first_epoch: int = 0,
        epochs: int = 1,
        **settings: Any,
    ) -> Any:
        with tf.device("/CPU:0"):
            parts = Parts(Schedule(work, rank, world, shuffle, first_epoch, epochs))
            return parts.finished(samples(parts, **settings))

    unconverted: Callable[..., Any] = without_autograph(build)
    return unconverted
