"""The scenarios' builders, made of the same sound parts. Each differs from `healthy` in one way."""

import os
import signal
import tempfile
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.cache.tf_stages import without_autograph
from feedbench.pipelines import _datasets
from feedbench.pipelines._datasets import common, graphs
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import buckets
from feedbench.workloads.workload import Workload


class Parts:
    """The sound parts that a scenario puts together, in the right order or a wrong one."""

    def __init__(self, schedule: Schedule) -> None:
        self._schedule, self._work = schedule, schedule.work
        self._graphs = graphs.graphs_for(schedule)
        self._settings = _datasets.DiskSettings().resolved(self._work, schedule.world)
        shard, lengths = common.shard(schedule), self._work.lengths
        by_length = shard if lengths is None else shard[buckets.by_length(lengths[shard])]
        # Whole batches, so that epochs can follow one another in one stream.
        left_over = by_length[: len(shard) % self._work.batch_size]
        if lengths is not None:
            bucket_of = buckets.bucket_of_each(lengths, schedule.world * self._work.batch_size)
            left_over = shard[bucket_of[shard] == 0][: len(left_over)]
        self.ids, self.ids_by_length = (
            self._graphs.stored(schedule, ids[~np.isin(ids, left_over)])
            for ids in (shard, by_length)
        )

    def path(self, name: str) -> str:
        """Returns a cache's path in the run's temporary folder, which lasts from job to job."""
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


@builder
def healthy(p: Parts, name: str = "healthy") -> Any:
    return p.augmented(p.shuffled(p.decoded(p.ids).cache(p.path(name))).repeat())


@builder
def cache_after_repeat(p: Parts) -> Any:
    return p.augmented(p.decoded(p.shuffled(p.ids).repeat()).cache(p.path("after-repeat")))


@builder
def pass_cut_short(p: Parts) -> Any:
    # Every sample is taken, but the end is never asked for, and only the end finishes a cache.
    one_epoch = p.decoded(p.ids).cache(p.path("cut-short")).take(len(p.ids))
    return p.augmented(p.shuffled(one_epoch).repeat())


@builder
def augment_before_cache(p: Parts) -> Any:
    return p.shuffled(p.augmented(p.decoded(p.ids)).cache(p.path("augment-before"))).repeat()


@builder
def shuffle_before_cache(p: Parts) -> Any:
    return p.augmented(p.decoded(p.shuffled(p.ids)).cache(p.path("shuffle-before")).repeat())


@builder
def memory_cache_sorted_by_length(p: Parts) -> Any:
    return p.augmented(p.shuffled(p.decoded(p.ids_by_length).cache(), batches=4).repeat())


def after_an_edit(work: Workload, **keywords: Any) -> Any:
    return healthy(work, name="stale", **keywords)


def after_a_kill(work: Workload, **keywords: Any) -> Any:
    return healthy(work, name="locked", **keywords)


def run_before_the_edit(work: Workload, world: int) -> None:
    """Fills the cache as it was when the source's last sample was listed first."""
    earlier = replace(work, source=work.source.take(np.roll(np.arange(len(work)), 1)))
    for rank in range(world):
        for _ in after_an_edit(earlier, rank=rank, world=world, epochs=2):
            pass


def run_until_killed(work: Workload, world: int) -> None:
    """Starts to fill the cache on every rank, and dies with the locks held."""
    writers = []
    for rank in range(world):
        writers.append(iter(after_a_kill(work, rank=rank, world=world, shuffle=False)))
        next(writers[-1])
    os.kill(os.getpid(), signal.SIGKILL)
