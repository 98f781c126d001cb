"""Adds to the rows what is known of how they stream, and of what limits those that read a URL."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from feedbench.commands.compare import standing
from feedbench.commands.compare.limit import Load, limit_of
from feedbench.commands.compare.result import Limit, Row, Storage
from feedbench.data.encoded import EncodedSource
from feedbench.data.source import Source
from feedbench.pipelines._read_ahead import most_reads_ahead
from feedbench.pipelines._streaming.settings import Streaming
from feedbench.units import plural
from feedbench.workloads.workload import Workload


def block_samples(source: Source) -> float:
    """Returns the mean number of samples in a block."""
    return 1 if source.blocks is None else len(source) / (int(source.blocks[-1]) + 1)


def unused_reading(row: Row, source: Source) -> float:
    """Returns how many samples a row reads for each one, if it reads Parquet at random."""
    is_at_random = row.settings.get("shuffle_buffer") == 0 and source.reads_whole_blocks
    return block_samples(source) if is_at_random else 1


def notes(row: Row, whole: Workload, part: Workload) -> list[str]:
    """Returns a note that a row streams, and on what that hides when `part` is a subset."""
    if not (buffer := row.settings.get("shuffle_buffer")):
        return []
    size = f"of {plural(buffer, 'sample')}" if buffer < len(whole) else "that holds every sample"
    said = [f"it streams, with a shuffle buffer {size}"]
    if max(len(part), buffer * row.gpus) < len(whole):
        said[0] += ", so the whole source may mix less well than this subset"
    source = whole.source
    if (source.reads_whole_blocks and 2 * len(part) <= block_samples(source)) or (
        source.is_remote and in_flight(row, part) < in_flight(row, whole)
    ):
        said.append("this epoch has too few blocks to stream at full speed. Raise --budget")
    return said


def in_flight(row: Row, work: Workload | None = None) -> int:
    """Returns the requests of all a row's replicas: as set, or as many as `work` has room for."""
    lanes = max(1, row.settings.get("workers") or 1)
    each = -(-row.settings["requests"] // lanes)
    if work:
        how = Streaming(row.settings.get("shuffle_buffer"), each)
        each = min(each, reads_ahead(work, how, lanes * row.gpus))
    return int(each * lanes * row.gpus)


def reads_ahead(work: Workload, how: Streaming, lanes: int) -> int:
    """Returns the most reads that each of so many lanes has under way, or done and waiting."""
    if not how.requests or not isinstance(source := work.source, EncodedSource):
        return 0
    by_block = source.blocks if how.shuffle_buffer else None
    return most_reads_ahead(source, by_block, how.requests, len(work) // lanes)


def to_explain(rows: Sequence[Row], source: Source) -> list[Row]:
    """Returns the rows that read in every epoch, with a known number of requests."""
    return [
        row
        for row in rows
        if row.status == "ok" and row.samples_per_s and row.settings.get("requests")
        if not standing.is_cached(row) and unused_reading(row, source) == 1
    ]


def add_limits(
    rows: Sequence[Row],
    storage: Storage,
    sized: Mapping[int, Workload],
    hosts: Sequence[str],
    cores: int,
) -> None:
    """Gives a limit to each input-bound row, or with no verdicts to the fastest on each count."""
    for row in rows:
        is_fastest = row is standing.rivals(row, rows)[0]
        by_block = bool(row.settings.get("shuffle_buffer"))
        readings = [each for each in storage.readings if each.by_block == by_block]
        if not readings or not (is_fastest if row.input_bound is None else row.input_bound):
            continue
        rate, count = row.samples_per_s or 0, in_flight(row, sized[row.gpus])
        needed = rate / standing.kept_share(row) if row.input_bound else math.inf
        threads = row.gpus * (row.settings.get("threads") or row.settings.get("workers") or 1)
        load = Load(rate, needed, row.gpus, count, row.cores_busy or 0, min(cores, threads))
        row.limit = limit_of(load, readings)
        if len(set(hosts[: row.gpus])) > 1:
            row.limit = _unclear(row.limit, "only one of its hosts' links was timed")
        elif row.limit.kind == "latency" and count < in_flight(row):
            why = f"more requests read faster, but its epoch and memory have room for only {count}"
            row.limit = _unclear(row.limit, why)


def _unclear(limit: Limit, why: str) -> Limit:
    return replace(limit, kind="unclear", evidence=why, requests=None)
