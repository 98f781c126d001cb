"""Works out what `tune` needs to know of a pipeline that streams shards or reads a URL."""

import math
from collections.abc import Mapping
from typing import Any

from feedbench.commands.compare.jobs.reading import MOST_IN_FLIGHT
from feedbench.commands.compare.result import Storage
from feedbench.commands.compare.rows import data
from feedbench.commands.compare.rows.streams import block_samples, reads_ahead
from feedbench.pipelines._streaming.settings import Streaming
from feedbench.workloads.workload import Workload

TO_SPARE = 1.5  # reading alone must be so many times as fast as the steps, to be sure to keep up
_NEARLY = 0.9


def streaming(work: Workload, keywords: Mapping[str, Any]) -> Streaming:
    return Streaming(*map(keywords.get, Streaming._fields)).resolved(work)


def ample_requests(storage: Storage, gpus: int, enough_per_s: float) -> int:
    """Returns the fewest requests for a replica with which reading alone was about its fastest."""
    rates = [each.samples_per_s for each in storage.readings]
    ample = next(each for each in storage.readings if each.samples_per_s >= _NEARLY * max(rates))
    was_cut_short = enough_per_s > rates[-1] > TO_SPARE * max(rates[:-1], default=0)
    return math.ceil(min(ample.in_flight * (4 if was_cut_short else 1), MOST_IN_FLIGHT) / gpus)


def steps_in_flight(work: Workload, how: Streaming, gpus: int) -> int:
    """Returns the steps whose samples a replica may be reading at one time."""
    samples: float = reads_ahead(work, how, gpus)
    if how.shuffle_buffer:
        samples = min(samples, how.requests or 0) * block_samples(work.source)
    return math.ceil(min(samples, len(work) // gpus) / work.batch_size)


def held_bytes(work: Workload, how: Streaming, gpus: int) -> float:
    """Returns the encoded samples that all replicas hold, in their buffers and ahead of those."""
    if not how.shuffle_buffer:
        return 0
    ahead = reads_ahead(work, how, gpus) * block_samples(work.source)
    samples = gpus * (min(how.shuffle_buffer, len(work) / gpus) + ahead)
    return samples * data.stored_bytes(work.source) / len(work)
