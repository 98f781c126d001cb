"""The `datasets` pipelines are tf.data, with no cache, a memory cache or a disk cache."""

import os
from dataclasses import dataclass
from typing import Any

from feedbench.cache import size, store
from feedbench.frameworks import TENSORFLOW
from feedbench.machine.cores import cores_per_replica, replicas_on_this_host
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._settings import Stock, ThreadSettings, count
from feedbench.workloads.workload import Workload


class DatasetsSettings(ThreadSettings):
    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        # Fixed, not AUTOTUNE: the autotuner takes longer to settle than a short run lasts.
        # Spare calls keep the cores busy while one slow file holds up the order.
        files = not work.source.is_gathered
        return {"threads": 4 * cores_per_replica(world) if files else 1, "prefetch": 2}

    @property
    def depth(self) -> int:
        return int(self.prefetch) + 1


@dataclass(frozen=True)
class DiskSettings(DatasetsSettings):
    shuffle_batches: Any = count(minimum=1)
    directory: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        store.require_directory(self.directory)

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        # Clips need more, since the buffer is shared between the length buckets.
        clips = work.source.kind == "clip"
        return super().defaults(work, world) | {"shuffle_batches": 32 if clips else 8}


@Stock(DatasetsSettings, TENSORFLOW, reader="tf.data")
def datasets(
    work: Workload,
    *,
    rank: int | None = None,
    world: int | None = None,
    shuffle: bool = True,
    first_epoch: int = 0,
    epochs: int = 1,
    evaluate: bool = False,
    threads: int | None = None,
    prefetch: int | None = None,
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> Any:
    """Returns a `tf.data.Dataset` with `threads` parallel calls, `prefetch` batches ahead."""
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    settings = DatasetsSettings(threads, prefetch).resolved(work, schedule.world)
    TENSORFLOW.require("datasets")
    from feedbench.pipelines._datasets import graphs

    return graphs.built(schedule, settings.threads, settings.prefetch)


@Stock(DatasetsSettings, TENSORFLOW, reader="tf.data", cache="memory", adds_cache_to="datasets")
def datasets_memory(
    work: Workload,
    *,
    rank: int | None = None,
    world: int | None = None,
    shuffle: bool = True,
    first_epoch: int = 0,
    epochs: int = 1,
    evaluate: bool = False,
    threads: int | None = None,
    prefetch: int | None = None,
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> Any:
    """Returns `datasets`, whose first epoch leaves this replica's decoded samples in memory.

    It is refused if the caches of this host's replicas cannot fit.
    """
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    settings = DatasetsSettings(threads, prefetch).resolved(work, schedule.world)
    TENSORFLOW.require("datasets_memory")
    share = replicas_on_this_host(schedule.world) / schedule.world
    needed = size.predict(schedule.work).memory_needed_bytes * share
    size.require_memory(needed, "Use datasets_disk.")
    from feedbench.pipelines._datasets import graphs

    # Shuffling what is in memory already moves only references, so the whole shard is mixed.
    cache, whole_shard = graphs.memory_cache(schedule.work), schedule.steps_per_epoch + 1
    return graphs.built(schedule, settings.threads, settings.prefetch, cache, whole_shard)


@Stock(DiskSettings, TENSORFLOW, reader="tf.data", cache="disk", adds_cache_to="datasets")
def datasets_disk(
    work: Workload,
    *,
    rank: int | None = None,
    world: int | None = None,
    shuffle: bool = True,
    first_epoch: int = 0,
    epochs: int = 1,
    evaluate: bool = False,
    threads: int | None = None,
    prefetch: int | None = None,
    shuffle_batches: int | None = None,
    directory: str | os.PathLike[str] | None = None,
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> Any:
    """Returns `datasets` with a lasting cache in `directory`, keyed by data, recipe and shard.

    The cache can only be read in sequence, so it is written in a random order and each epoch
    mixes `shuffle_batches` batches at a time.
    """
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    given = DiskSettings(threads, prefetch, shuffle_batches, directory)
    settings = given.resolved(work, schedule.world)
    TENSORFLOW.require("datasets_disk")
    from feedbench.pipelines._datasets import graphs

    cache, mixed = graphs.disk_cache(schedule, directory), settings.shuffle_batches
    return graphs.built(schedule, settings.threads, settings.prefetch, cache, mixed)
