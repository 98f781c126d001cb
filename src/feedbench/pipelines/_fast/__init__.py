"""`fast` and `fast_cached` are feedbench's own pipelines, which need no framework."""

import math
import os
from dataclasses import dataclass
from typing import Any

from feedbench.cache import store
from feedbench.errors import require_duration, unknown_name
from feedbench.frameworks import FOR_MODELS, NO_FRAMEWORK
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._settings import Stock, ThreadSettings
from feedbench.workloads.workload import Workload, only_gathers

_AHEAD_BYTES, _MOST_AHEAD = 40_000_000, 4


@dataclass(frozen=True)
class FastSettings(ThreadSettings):
    framework: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.framework not in (None, *FOR_MODELS):
            raise unknown_name("framework", str(self.framework), FOR_MODELS)

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        threads = self.threads or super().defaults(work, world)["threads"]
        if work.lengths is not None:  # a batch of short clips is one task
            return {"threads": threads, "prefetch": max(_MOST_AHEAD, threads + 1)}
        # A large batch takes long enough to even out its samples, and a small one costs nothing.
        sample = math.prod(filter(None, work.model.input_shape)) * work.recipe.dtype.itemsize
        fitting = _AHEAD_BYTES // (sample * work.batch_size)
        return {"threads": threads, "prefetch": min(_MOST_AHEAD, max(1, fitting))}


@dataclass(frozen=True)
class FastCachedSettings(FastSettings):
    budget_mb: Any = None
    directory: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        store.require_directory(self.directory)
        if self.budget_mb is not None:
            require_duration("budget_mb", self.budget_mb)


@Stock(FastSettings, NO_FRAMEWORK)
def fast(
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
    framework: str | None = None,
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> Any:
    """Returns an iterable whose `threads` threads together keep `prefetch` batches ahead.

    Batches are of NumPy arrays, or of the tensors of `framework`: "torch" or "tensorflow".
    """
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    settings = FastSettings(threads, prefetch, framework).resolved(work, schedule.world)
    from feedbench.pipelines._fast.loader import Loader

    return Loader(schedule, settings.threads, settings.prefetch, framework)


# The epoch after the fill is slower, since it checks each sample that it serves.
@Stock(FastCachedSettings, NO_FRAMEWORK, cache="mapped", adds_cache_to="fast", settling_epochs=1)
def fast_cached(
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
    framework: str | None = None,
    budget_mb: float | None = None,
    directory: str | os.PathLike[str] | None = None,
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> Any:
    """Returns `fast` with its decoded samples in a lasting cache that a host's replicas share.

    The cache is in `directory`, and stops growing at `budget_mb`.
    """
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    given = FastCachedSettings(threads, prefetch, framework, budget_mb, directory)
    settings, opener = given.resolved(work, schedule.world), None
    from feedbench.cache.mapped_opener import MappedCacheOpener
    from feedbench.pipelines._fast.loader import Loader

    if not only_gathers(work):  # or the cache would be a copy of what is in memory
        opener = MappedCacheOpener(schedule.work, directory, 1e6 * (budget_mb or math.inf))
    return Loader(schedule, settings.threads, settings.prefetch, framework, opener)
