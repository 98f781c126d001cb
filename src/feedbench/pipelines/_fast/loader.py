"""The iterable that `fast` and `fast_cached` return."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np

from feedbench import frameworks
from feedbench.cache.mapped import ABSENT, Lookup, MappedCache
from feedbench.cache.mapped_opener import MappedCacheOpener
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError, require_count
from feedbench.pipelines import _host_batches
from feedbench.pipelines._host_batches import Buffers
from feedbench.pipelines._read_ahead import Reader
from feedbench.pipelines._schedule import Schedule, Step
from feedbench.pipelines._thread_pool import BatchPlan, Task, in_threads
from feedbench.workloads import on_host
from feedbench.workloads.on_host import ALIGNMENT, aligned_bytes
from feedbench.workloads.on_host.base import BatchPart, Lowering, absent_in, completed
from feedbench.workloads.workload import for_a_cache, left_over


class Loader:
    """Yields one pass for each iteration. Its threads end with the pass, so it needs no closing."""

    def __init__(
        self,
        schedule: Schedule,
        threads: int,
        prefetch: int,
        framework: str | None,
        opener: MappedCacheOpener | None = None,
    ) -> None:
        self._schedule, self._threads, self._prefetch = schedule, threads, prefetch
        self._tensor_of, self._opener = _converter(framework) if framework else None, opener
        self._buffers = Buffers(prefetch)

    def __len__(self) -> int:
        return len(self._schedule)

    def set_epoch(self, epoch: int) -> None:
        """Makes the next pass begin with this epoch. Passes follow one another without it."""
        require_count("epoch", epoch, minimum=0)
        self._schedule.next_epoch = epoch

    def __iter__(self) -> Generator[dict[str, Any], None, None]:
        schedule, tensor_of = self._schedule, self._tensor_of
        if self._opener:
            plans = _cached_plans(schedule, self._opener.cache(), self._buffers)
        else:
            plans = _host_batches.plans(schedule, self._buffers)
        with closing(in_threads(plans, self._threads, self._prefetch)) as batches:
            for batch in batches:
                yield {key: tensor_of(batch[key]) for key in batch} if tensor_of else batch


def _cached_plans(schedule: Schedule, cache: MappedCache, buffers: Buffers) -> Iterator[BatchPlan]:
    """Returns plans that fill batches from a cache, and add the samples that it lacks."""
    work = for_a_cache(schedule.work)
    checked, unchecked = on_host.lowering(work), on_host.lowering(schedule.work)
    is_a_stream = bool(schedule.streaming.shuffle_buffer)
    reader = Reader(schedule, wanted=lambda ids: cache.look_up(ids).offsets == ABSENT)

    def plan(step: Step) -> BatchPlan:
        epoch, ids, how = step.epoch, step.ids, checked
        if schedule.streaming.requests:
            how = on_host.lowering(reader.work_for(step))
        elif cache.is_full:  # what is not stored need not be checked
            how = unchecked
        batch, found = on_host.empty_batch(work, ids, buffers.lend), cache.look_up(ids)
        parts = on_host.parts(work, batch, ids, epoch, how.at_once(ids, prepared=found.is_whole))
        tasks: list[Task] = [partial(_fill, how, cache, found, *each) for each in parts]
        # Or the cache would not be whole after one epoch. A stream would read a block for each.
        if step.number == step.steps - 1 and cache.wants_more and not is_a_stream:
            rest = left_over(work, epoch, schedule.world, schedule.shuffle)
            tasks += _spare_tasks(checked, cache, rest[schedule.rank :: schedule.world])
        return batch, tasks

    return map(plan, schedule)


def _fill(how: Lowering, cache: MappedCache, found: Lookup, run: slice, part: BatchPart) -> None:
    if how.work.source.is_gathered and (rows := found.stacked()) is not None:
        how.finish(part, rows)
        return
    samples = found.samples(run)
    if not (absent := absent_in(samples)):
        how.finish(part, completed(samples, []))
    elif cache.is_full:
        how.load_the_rest(part, samples)
    else:
        made = how.prepared(part.ids[absent])
        cache.add(part.ids[absent], list(made), found.offsets[run][absent])
        how.finish(part, completed(samples, made))


def _spare_tasks(how: Lowering, cache: MappedCache, ids: Array) -> list[Task]:
    """Returns tasks that cache the samples which no batch of this epoch uses."""

    def keep(some: Array) -> None:
        with suppress(FeedbenchError):  # a bad sample is named when a batch needs it
            cache.add(some, list(how.prepared(some)), np.full(len(some), ABSENT))

    if len(ids):
        ids = ids[cache.look_up(ids).offsets == ABSENT]
    size = how.at_once(ids, prepared=False) if len(ids) else 1
    return [partial(keep, ids[start : start + size]) for start in range(0, len(ids), size)]


def _converter(framework: str) -> Callable[[Array], Any]:
    """Returns a function that makes a tensor which shares an array's memory."""
    frameworks.FOR_MODELS[framework].require(f'A pipeline with framework="{framework}"')
    if framework == "torch":
        import torch

        return torch.from_numpy  # type: ignore[no-any-return]
    return _to_tensorflow


def _to_tensorflow(array: Array) -> Any:
    import tensorflow as tf

    if array.ctypes.data % ALIGNMENT:  # TensorFlow aborts on a tensor that is not aligned
        given, array = array, aligned_bytes(array.nbytes).view(array.dtype).reshape(array.shape)
        array[...] = given
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
