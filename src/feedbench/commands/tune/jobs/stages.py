"""These jobs time each stage by itself, on one thread, in milliseconds a sample."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from feedbench.commands.tune.jobs import users_loader
from feedbench.data import blocks
from feedbench.data.encoded import EncodedSource
from feedbench.data.rows import ArraySource
from feedbench.data.source import Array, Source
from feedbench.data.span import bytes_of
from feedbench.devices.batches import sample_count
from feedbench.jobs import job
from feedbench.workloads import on_host
from feedbench.workloads.workload import Workload, prefetched

_LONGEST_S, _LONGEST_FETCH_S, _MOST_BATCHES = 1.5, 0.3, 50


class _Clocks:
    def __init__(self) -> None:
        self.seconds = defaultdict[str, float](float)

    def timed(self, stage: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def run(*arguments: Any, **keywords: Any) -> Any:
            began = perf_counter()
            try:
                return function(*arguments, **keywords)
            finally:
                self.seconds[stage] += perf_counter() - began

        return run

    def ms_a_sample(self, step: Callable[[], int], context: job.Context) -> dict[str, float]:
        """Calls `step` for a while, and returns each stage's cost.

        `step` gives its samples, or 0 at the end. The first only warms up, if there are more.
        """
        began, first = perf_counter(), step()
        warm_up, samples = dict(self.seconds), 0
        self.seconds.clear()
        for _ in range(_MOST_BATCHES):
            context.heartbeat.beat()
            if perf_counter() - began > _LONGEST_S or not (count := step()):
                break
            samples += count
        totals = self.seconds if samples else warm_up
        return {stage: 1000 * total / (samples or first) for stage, total in totals.items()}


@dataclass(frozen=True)
class WorkloadStages:
    """Times how a workload's samples are read, decoded, augmented and collated."""

    workload: Path
    batches: int

    def run(self, context: job.Context) -> dict[str, float]:
        work: Workload = job.fetch(self.workload)
        fetch_ms = None
        if isinstance(work.source, EncodedSource) and work.source.is_slow_at_random:
            fetch_ms, work = _fetch_ms(work.source), prefetched(work)
        how, clocks = on_host.lowering(work), _Clocks()
        due = iter([*work.batch_ids(0), *work.batch_ids(1)][: self.batches + 1])

        def step() -> int:
            if (ids := next(due, None)) is None:
                return 0
            batch = clocks.timed("collate", on_host.empty_batch)(work, ids)
            clocks.timed("collate", batch["x"].fill)(0)  # its pages, which samples then go into
            size = how.at_once(ids, prepared=False)
            for _, part in on_host.parts(work, batch, ids, 0, size):
                clocks.timed("read", _read)(work.source, part.ids)
                samples = clocks.timed("decode", how.prepared)(part.ids)
                clocks.timed("augment", how.finish)(part, samples)
            return len(ids)

        costs = clocks.ms_a_sample(step, context)
        if fetch_ms is not None:
            costs["read"] = fetch_ms
        elif work.source.is_gathered or work.source.span_of(0):
            costs["decode"] = max(0.0, costs["decode"] - costs["read"])  # which it does again
        else:
            costs["read and decode"] = costs.pop("decode")
            del costs["read"]
        order = ("read", "read and decode", "decode", "augment", "collate")
        return {stage: costs[stage] for stage in order if stage in costs}


def _fetch_ms(source: EncodedSource) -> float:
    """Returns the time for a sample when they are read a block at a time, as a stream does."""
    reads, samples = blocks.reads(np.arange(len(source)), source.blocks), 0
    source.fetch(reads[0])  # which connects, and imports the format's library
    began = perf_counter()
    for rows in reads:
        samples += len(source.fetch(rows))
        if perf_counter() - began > _LONGEST_FETCH_S:
            break
    return 1000 * (perf_counter() - began) / samples


def _read(source: Source, ids: Array) -> None:
    if isinstance(source, ArraySource):
        source.array.take(ids, axis=0)
        return
    for span in filter(None, map(source.span_of, ids.tolist())):
        bytes_of(span)


@dataclass(frozen=True)
class LoaderStages:
    """Times a DataLoader's dataset, its transform and its collate_fn."""

    loader: Path

    def run(self, context: job.Context) -> dict[str, float]:
        import torch

        torch.set_num_threads(1)  # as in a worker
        arguments, clocks = users_loader.unpacked(self.loader), _Clocks()
        arguments["collate_fn"] = clocks.timed("collate", arguments["collate_fn"])
        inner = arguments["dataset"]
        while isinstance(inner, torch.utils.data.Subset):
            inner = inner.dataset
        if callable(getattr(inner, "__dict__", {}).get("transform")):  # as torchvision names it
            vars(inner)["transform"] = clocks.timed("transform", inner.transform)
        batches = iter(torch.utils.data.DataLoader(**arguments))

        def step() -> int:
            batch = clocks.timed("dataset", next)(batches, None)
            return 0 if batch is None else sample_count(batch)

        costs = clocks.ms_a_sample(step, context)
        whole = costs.pop("dataset")
        return {"dataset": max(0.0, whole - sum(costs.values())), **costs}
