"""The DALI pipeline and its iterator. Ids and draws enter through `external_source`."""

from collections.abc import Iterator
from concurrent.futures import Future
from itertools import chain, repeat
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from feedbench.data.encoded import EncodedSource
from feedbench.data.storage.in_flight import Pool
from feedbench.errors import FeedbenchError
from feedbench.pipelines import _callbacks
from feedbench.pipelines._dali.inputs import Inputs, for_source
from feedbench.pipelines._schedule import Schedule, Step
from feedbench.workloads import layout
from feedbench.workloads.workload import targets


class DaliIterator(DALIGenericIterator):
    """Yields each batch itself, where its parent yields a list with one for each GPU."""

    def __init__(self, schedule: Schedule, threads: int, prefetch: int) -> None:
        work, on_gpu = schedule.work, torch.cuda.is_available()
        self._taken = self._taken_this_pass = 0
        self._has_failed = False
        # DALI's overhead for each sample is more than a small row costs, so a batch of rows
        # travels as one sample.
        self._packed = work.source.kind not in ("image", "clip")
        inputs, keys = for_source(schedule, threads, on_gpu), list(layout.columns(work))
        self._feed, self._length = _Feed(schedule, inputs, packed=self._packed), len(schedule)
        self._schedule, self._place = schedule, (schedule.rank, schedule.world)
        pipeline = Pipeline(
            1 if self._packed else work.batch_size,
            threads,
            device_id=torch.cuda.current_device() if on_gpu else None,
            prefetch_queue_depth=prefetch,
            exec_dynamic=True,
        )
        with pipeline:
            made = 2 if work.recipe.predicts_next else 1
            given = fn.external_source(
                self._feed.next_batch, num_outputs=inputs.count + len(keys) - made
            )
            x = inputs.x(*given[: inputs.count])
            ids, *targets = given[inputs.count :]
            if work.recipe.predicts_next:
                x, targets = x[:, :-1], [fn.cast(x[:, 1:], dtype=types.INT64)]
            elif on_gpu:
                targets[0] = targets[0].gpu()
            pipeline.set_outputs(ids, x, *targets)
        super().__init__(pipeline, keys, prepare_first_batch=False)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # Not itself, or `islice` or a second loop on the iterator would move on to the next pass.
        self.reset()
        return (next(self) for _ in range(self._length))

    def __next__(self) -> dict[str, Any]:
        if self._taken_this_pass == self._length:
            raise StopIteration
        self._taken_this_pass += 1
        return self._take()

    def reset(self) -> None:
        """Moves on to the next pass. DALI never sees an end, so it prefetches across passes."""
        schedule = self._schedule
        if (len(schedule), schedule.rank, schedule.world) != (self._length, *self._place):
            raise FeedbenchError(
                "dali was built before torch.distributed was initialised, so it would not give "
                "this rank its own share. Build it afterwards, or give it `rank` and `world`."
            )
        if self._taken_this_pass:
            stale_until = self._feed.skip_to(self._taken + self._length - self._taken_this_pass)
            while self._taken < stale_until:
                self._take()
            self._taken_this_pass = 0

    def _take(self) -> dict[str, Any]:
        if self._has_failed:  # its steps would be out of line with the passes
            raise FeedbenchError(
                "dali cannot go on after an error or an interrupt. Build it again, with the "
                "`first_epoch` to resume from."
            )
        self._taken, self._has_failed = self._taken + 1, True
        batch: dict[str, Any] = super().__next__()[0]
        self._has_failed = False
        return {key: batch[key][0] if self._packed else batch[key] for key in self.output_map}


class _Feed:
    """Gives `external_source` its batches, pass after pass."""

    def __init__(self, schedule: Schedule, inputs: Inputs, *, packed: bool) -> None:
        self._work, self._inputs, self._packed = schedule.work, inputs, packed
        self._steps, self._given = chain.from_iterable(repeat(schedule)), 0
        # DALI asks between steps, so real work in Python is done a batch ahead, in a thread.
        self._thread = Pool(1) if _is_slow(schedule) else None
        self._next: Future[list[Any]] | None = None

    def next_batch(self) -> list[Any]:
        self._given += 1
        if self._thread is None:
            return self._made(next(self._steps))
        due = self._next or self._thread.submit(self._made, next(self._steps))
        self._next = self._thread.submit(self._made, next(self._steps))
        return due.result()

    def skip_to(self, position: int) -> int:
        """Drops the steps before `position` that DALI lacks, and returns how many it was given."""
        for _ in range(position - self._given):
            if self._next is None:
                next(self._steps)
            self._next = None
        return min(position, self._given)

    def _made(self, step: Step) -> list[Any]:
        parts = [*self._inputs.of(step), step.ids, *targets(self._work, step.ids).values()]
        return [part[None] for part in parts] if self._packed else parts


def _is_slow(schedule: Schedule) -> bool:
    source = schedule.work.source
    if _callbacks.in_python(schedule.work, "dali", schedule.streaming.requests):
        return True
    return isinstance(source, EncodedSource) and bool(source.needs_reference_decoder("dali").any())
