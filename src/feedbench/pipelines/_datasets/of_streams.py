"""The tf.data graphs for images that are read ahead of their decoding, as (id, contents)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.cache.tf_stages import with_length
from feedbench.data.source import Array
from feedbench.pipelines._datasets import common, native_reads, of_samples, python_reads
from feedbench.pipelines._datasets.python_reads import Stream
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import on_tensorflow as lowered
from feedbench.workloads.on_tensorflow import images
from feedbench.workloads.workload import Workload

Dataset = tf.data.Dataset
augmented, batched = of_samples.augmented, common.batched


def uncached(schedule: Schedule, threads: int) -> Any:
    work, used = schedule.work, schedule.steps_per_epoch * schedule.work.batch_size
    load = _loader(work)

    def begin(first: int) -> Stream:
        return Stream.of_epochs(schedule, range(first, first + schedule.epochs))

    def by_python(first: Any) -> Any:
        return python_reads.samples(begin, first, len(schedule))

    read = by_python if python_reads.applies(schedule) else native_reads.passes(schedule)
    samples = common.passes(schedule).flat_map(lambda first: read(first).enumerate(first * used))
    return batched(schedule, samples.map(lambda n, sample: load(n // used, *sample), threads))


def numbered(schedule: Schedule, numbers: Any, stream: Stream, first: int, threads: int) -> Any:
    """Turns the numbers of a service's steps into (number, sample). `stream` begins at `first`."""
    load, steps, key = _loader(schedule.work), schedule.steps_per_epoch, stream.key

    def of_step(number: Any) -> Any:
        batch = Dataset.from_tensor_slices(python_reads.batch(key, number - first))
        return batch.map(lambda *sample: (number, sample))

    return numbers.flat_map(of_step).map(lambda n, sample: (n, load(n // steps, *sample)), threads)


def cached(
    schedule: Schedule, shard: Array, cache: common.Cache, threads: int, mixed_batches: int
) -> Any:
    decoded = stored(schedule, shard).map(decoder(schedule.work), threads)
    kept = cache(decoded, shard, common.mixing_buffer(schedule) or None)
    return of_samples.from_cache(schedule, kept, len(shard), threads, mixed_batches)


def stored(schedule: Schedule, ids: Array) -> Any:
    """Returns these samples, through the shuffle buffer if there is one, alike each time."""
    if python_reads.applies(schedule):
        batches = np.array_split(ids, -(-len(ids) // schedule.work.batch_size))
        samples = python_reads.samples(lambda _: Stream(schedule, [batches]), 0, len(batches))
    else:
        samples = native_reads.reader(schedule)(tf.constant(ids))
    if buffer := common.mixing_buffer(schedule):
        seed = common.shuffle_seed(schedule.work, 0)
        samples = samples.shuffle(buffer, seed, reshuffle_each_iteration=False)
    return with_length(samples, len(ids))


def decoder(work: Workload) -> Callable[[Any, Any], Any]:
    load = images.stream_loader(work, work.recipe.before_cache)
    return lambda row, contents: (row, load((row, contents), {}))


def _loader(work: Workload) -> Callable[[Any, Any, Any], Any]:
    """Returns a function from an epoch, an id and its contents to the id and the final image."""
    load = images.stream_loader(work, work.recipe.operations)
    return lambda epoch, row, contents: (
        row,
        load((row, contents), lowered.draws(work, row, epoch)),
    )
