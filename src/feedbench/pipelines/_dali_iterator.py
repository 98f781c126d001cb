"""The DALI graph and its iterator. Ids and crops enter through `external_source`."""

import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from nvidia.dali import Pipeline, fn
from nvidia.dali.plugin.pytorch import DALIGenericIterator

from feedbench import home
from feedbench.data import images
from feedbench.data.source import ArraySource, FileSource
from feedbench.pipelines._schedule import Schedule, Step
from feedbench.workloads import on_dali


class DaliIterator(DALIGenericIterator):
    """Yields each batch itself, where its parent yields a list with one for each GPU."""

    def __init__(self, schedule: Schedule, threads: int, prefetch: int) -> None:
        work, on_gpu = schedule.work, torch.cuda.is_available()
        self._inputs, self._length = _Inputs(schedule), len(schedule)
        self._taken = self._taken_this_pass = 0
        # DALI's overhead for each sample is more than a small row costs, so a batch of rows
        # travels as one sample.
        self._packed = isinstance(work.source, ArraySource)
        pipeline = Pipeline(
            1 if self._packed else work.batch_size,
            threads,
            device_id=torch.cuda.current_device() if on_gpu else None,
            prefetch_queue_depth=prefetch,
            exec_dynamic=True,
        )
        with pipeline:
            ids, y, stored, *corners = fn.external_source(
                self._inputs.next_batch, num_outputs=3 if self._packed else 7
            )
            if self._packed:
                rows = stored.gpu() if on_gpu else stored
                x = on_dali.on_rows(work.recipe.operations, rows, work.batch_size)
            else:
                x = on_dali.on_files(work.recipe.operations, stored, corners, on_gpu=on_gpu)
            pipeline.set_outputs(ids, x, y.gpu() if on_gpu else y)
        super().__init__(pipeline, ["id", "x", "y"], prepare_first_batch=False)

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Self:
        self.reset()
        return self

    def __next__(self) -> dict[str, Any]:
        if self._taken_this_pass == self._length:
            raise StopIteration
        self._taken_this_pass += 1
        return self._take()

    def reset(self) -> None:
        """Moves on to the next pass. DALI never sees an end, so it prefetches across passes."""
        if self._taken_this_pass:
            stale_until = self._inputs.skip_to(self._taken + self._length - self._taken_this_pass)
            while self._taken < stale_until:
                self._take()
            self._taken_this_pass = 0

    def _take(self) -> dict[str, Any]:
        self._taken += 1
        batch: dict[str, Any] = super().__next__()[0]
        return {key: batch[key][0] if self._packed else batch[key] for key in self.output_map}


class _Inputs:
    """What `external_source` reads, pass after pass: ids, labels, and rows or paths and crops."""

    def __init__(self, schedule: Schedule) -> None:
        self._work, self._steps, self._given = schedule.work, _endless(schedule), 0
        self._paths: list[bytes] = []
        self._odd = self._decoded_folder = None
        if isinstance(source := self._work.source, FileSource):
            self._paths = [os.fsencode(path) for path in source.paths]
            self._sizes = np.array([(each.height, each.width) for each in source.headers()])
            self._odd = source.needs_reference_decoder()
            self._decoded_folder = home.new_scratch() if self._odd.any() else None

    def next_batch(self) -> list[Any]:
        epoch, ids = next(self._steps)
        self._given += 1
        source = self._work.source
        if isinstance(source, ArraySource):
            return [
                part[None] for part in (ids, source.labels[ids], source.array.take(ids, axis=0))
            ]
        paths = [np.frombuffer(self._path(row), np.uint8) for row in ids]
        drawn = self._work.draws(ids, epoch)
        corners = on_dali.regions(self._work.recipe.operations, self._sizes[ids], drawn)
        return [ids, source.labels[ids], paths, *corners]

    def skip_to(self, position: int) -> int:
        """Drops the steps before `position` that DALI has not been given; says how many it has."""
        for _ in range(position - self._given):
            next(self._steps)
        return min(position, self._given)

    def _path(self, row: int) -> bytes:
        if self._odd is None or self._decoded_folder is None or not self._odd[row]:
            return self._paths[row]
        # DALI has no branch to a Python decoder, so it reads the reference's pixels from a file.
        decoded = self._decoded_folder / f"{row}.ppm"
        if not decoded.exists():
            images.decode(os.fsdecode(self._paths[row])).save(decoded)
        return os.fsencode(decoded)


def _endless(schedule: Schedule) -> Iterator[Step]:
    while True:
        yield from schedule
