"""The tf.data graphs for images and users' own samples, which are mapped in parallel."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from feedbench.data.source import Array
from feedbench.pipelines._datasets import common
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import on_tensorflow as lowered
from feedbench.workloads.on_tensorflow import images, own
from feedbench.workloads.workload import Workload, for_a_cache

Dataset = tf.data.Dataset
batch_ids, batched, stored = common.batch_ids, common.batched, common.stored


def uncached(schedule: Schedule, threads: int) -> Any:
    work = schedule.work
    load = _loader(work, work.recipe.operations)

    def one_epoch(epoch: Any) -> Any:
        ids = tf.reshape(common.batch_ids(schedule, epoch), [-1])
        return Dataset.from_tensor_slices((ids, lowered.draws(work, ids, epoch)))

    return batched(schedule, common.epochs(schedule).flat_map(one_epoch).map(load, threads))


def numbered(work: Workload, steps: Any, threads: int) -> Any:
    def samples(number: Any, epoch: Any, ids: Any) -> Any:
        numbers = tf.fill([work.batch_size], number)
        return Dataset.from_tensor_slices((numbers, ids, lowered.draws(work, ids, epoch)))

    load = _loader(work, work.recipe.operations)
    images = steps.flat_map(samples).map(lambda n, row, drawn: (n, load(row, drawn)), threads)
    return common.by_number(work, images)


def cached(
    schedule: Schedule, shard: Array, cache: common.Cache, threads: int, mixed_batches: int
) -> Any:
    decode = decoder(for_a_cache(schedule.work))
    images = cache(Dataset.from_tensor_slices(shard).map(decode, threads), shard, None)
    return from_cache(schedule, images, len(shard), threads, mixed_batches)


def from_cache(schedule: Schedule, images: Any, held: int, threads: int, mixed_batches: int) -> Any:
    work, size = schedule.work, schedule.work.batch_size
    used = schedule.steps_per_epoch * size

    def one_pass(first: Any) -> Any:
        mixed = images
        if schedule.shuffle:
            # tf.data fuses shuffle and repeat, which refills the buffer as the last epoch drains.
            mixed = mixed.shuffle(mixed_batches * size, seed=common.shuffle_seed(work, first))
        return mixed.repeat(schedule.epochs).enumerate(first * held)

    samples = common.passes(schedule).flat_map(one_pass)
    if used < held:
        # Not `take`: a cache is complete only once it has been read to its end.
        samples = samples.filter(lambda number, _: number % held < used)
    samples = samples.map(lambda n, sample: augmented(work, sample, n // held), threads)
    return batched(schedule, samples)


def decoder(work: Workload) -> Callable[[Any], Any]:
    load = _loader(work, work.recipe.before_cache)
    return lambda row: load(row, {})


def augmented(work: Workload, sample: Any, epoch: Any) -> Any:
    row, cached = sample
    return row, _lowering(work).augmented(work, row, cached, lowered.draws(work, row, epoch))


def _loader(work: Workload, operations: Any) -> Callable[[Any, Any], Any]:
    load = _lowering(work).loader(work, operations)
    return lambda row, drawn: (row, load(row, drawn))


def _lowering(work: Workload) -> Any:
    return own if work.source.kind == "own" else images
