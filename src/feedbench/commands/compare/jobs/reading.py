"""Times object storage by itself: a tiny request, and reading with more and more in flight."""

import math
import statistics
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from time import monotonic, process_time

from feedbench.commands.compare.result import Reading, Storage
from feedbench.data import blocks
from feedbench.data.encoded import EncodedSource
from feedbench.data.source import Array
from feedbench.jobs import job

MOST_IN_FLIGHT, _IN_FLIGHT_BYTES = 256, 512_000_000
_LONGEST_S, _SHARE_OF_A_BUDGET = 8, 0.2
_TINY_REQUESTS = 5
_READING_S, _READING_BYTES = 0.5, 256_000_000  # after either, a reading begins no more requests
_GAIN, _OVER = 1.15, 4  # it ends once so many times the requests gain less than this


def seconds_within(budget_s: float) -> float:
    """Returns the time that a run with this budget gives to timing the storage."""
    return min(_LONGEST_S, _SHARE_OF_A_BUDGET * budget_s)


@dataclass(frozen=True)
class ReadingJob:
    """Reads a workload's samples, and decodes none."""

    workload: Path
    # For whole blocks (True) or single samples, the rising numbers of requests to keep in flight.
    ladders: dict[bool, list[int]]
    seconds: float  # for each ladder
    at_least: int = 1  # requests to go on to, even if fewer have stopped gaining
    enough_per_s: float = math.inf  # samples, at which a ladder ends

    def run(self, context: job.Context) -> Storage:
        work = job.fetch(self.workload)
        source, order = work.source, work.batch_ids(0).ravel()
        file = source.connect(order)

        def tiny_s(_: int = 0) -> float:
            context.heartbeat.beat()
            began = monotonic()
            file.read(0, 1)
            return monotonic() - began

        tiny_s()  # which makes the client, and connects
        storage = Storage(1000 * statistics.median(map(tiny_s, range(_TINY_REQUESTS))), [])
        context.heartbeat.timing = True
        for by_block, ladder in self.ladders.items():
            reads = blocks.reads(order, source.blocks if by_block else None)
            end, done = monotonic() + self.seconds, list[Reading]()
            most: float = _IN_FLIGHT_BYTES * len(reads) / max(1, source.stored_bytes())
            for wanted in ladder:
                if done:  # even if more gain nothing, one round of them must end in time
                    reads_per_s = done[-1].samples_per_s * len(reads) / len(order)
                    wanted = int(min(wanted, most, (end - monotonic()) * reads_per_s))
                    if wanted <= done[-1].in_flight or self._is_over(done):
                        break
                with ThreadPoolExecutor(wanted) as pool:
                    list(pool.map(tiny_s, range(wanted)))  # to open their connections
                    figures = _timed(pool, wanted, source, reads, context)
                done.append(Reading(by_block, wanted, *figures))
            storage.readings += done
        return storage

    def _is_over(self, done: Sequence[Reading]) -> bool:
        last = done[-1]
        fewer = [each.samples_per_s for each in done if _OVER * each.in_flight <= last.in_flight]
        is_flat = last.samples_per_s < _GAIN * max(fewer, default=0)
        return last.samples_per_s >= self.enough_per_s or (
            is_flat and last.in_flight >= self.at_least
        )


def _timed(
    pool: ThreadPoolExecutor,
    threads: int,
    source: EncodedSource,
    reads: Sequence[Array],
    context: job.Context,
) -> tuple[float, float, float]:
    """Returns the samples and the bytes that are read in a second, and the cores that it takes."""
    numbers, began, cpu_s = count(), monotonic(), process_time()

    def read(_: int) -> tuple[int, int]:
        samples = size = 0
        while not samples or (monotonic() - began < _READING_S and size * threads < _READING_BYTES):
            sizes = [*map(len, source.fetch(reads[next(numbers) % len(reads)]))]
            samples, size = samples + len(sizes), size + sum(sizes)
            context.heartbeat.beat()
        return samples, size

    samples, size = map(sum, zip(*pool.map(read, range(threads)), strict=True))
    wall_s = monotonic() - began
    return samples / wall_s, size / wall_s, (process_time() - cpu_s) / wall_s
