"""Batches made from a mapped cache, which gets the samples that it lacks as they are due."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np

from feedbench.cache.mapped import ABSENT, Found, MappedCache
from feedbench.data.source import Array, ArraySource
from feedbench.errors import FeedbenchError
from feedbench.pipelines._buffers import Buffers
from feedbench.pipelines._schedule import Schedule, Step
from feedbench.pipelines._thread_pool import Plan, Task
from feedbench.workloads import on_host
from feedbench.workloads.on_host.base import BatchPart, Lowering, absent_in, completed
from feedbench.workloads.workload import for_a_cache, left_over


def plans(schedule: Schedule, cache: MappedCache, buffers: Buffers) -> Iterator[Plan]:
    work = for_a_cache(schedule.work)
    how, unchecked = on_host.lowering(work), on_host.lowering(schedule.work)

    def plan(number: int, step: Step) -> Plan:
        epoch, ids = step
        batch, found = on_host.empty_batch(work, ids, buffers.lend), cache.found(ids)
        parts = on_host.parts(work, batch, ids, epoch, how.at_once(ids, prepared=found.is_whole))
        lowering = unchecked if cache.is_full else how  # what is not stored need not be checked
        tasks: list[Task] = [partial(_fill, lowering, cache, found, *each) for each in parts]
        if not number % schedule.steps_per_epoch and cache.wants_more:
            # Or the cache would not be whole after one epoch.
            rest = left_over(work, epoch, schedule.world, schedule.shuffle)
            tasks += _spare_tasks(how, cache, rest[schedule.rank :: schedule.world])
        return batch, tasks

    return map(plan, count(1), schedule)


def _fill(how: Lowering, cache: MappedCache, found: Found, run: slice, part: BatchPart) -> None:
    if isinstance(how.work.source, ArraySource) and (rows := found.stacked()) is not None:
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
    def keep(some: Array) -> None:
        with suppress(FeedbenchError):  # a bad sample is named when a batch needs it
            cache.add(some, list(how.prepared(some)), np.full(len(some), ABSENT))

    if len(ids):
        ids = ids[cache.found(ids).offsets == ABSENT]
    size = how.at_once(ids, prepared=False) if len(ids) else 1
    return [partial(keep, ids[start : start + size]) for start in range(0, len(ids), size)]
