"""`feed_dict` feeds placeholders with NumPy arrays at each `Session.run`."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from feedbench import frameworks
from feedbench.machine.cores import cores_per_replica, usable_cores
from feedbench.pipelines._graph_input import Feeds, GraphInput
from feedbench.pipelines._host_batches import host_batches
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._settings import Stock, StreamSettings, count
from feedbench.workloads.workload import Workload


@dataclass(frozen=True)
class FeedDictSettings(StreamSettings):
    threads: Any = count(minimum=1)
    prefetch: Any = count(minimum=0)

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        # Without prefetch the towers' batches are made one after another, so each has every core.
        threads = cores_per_replica(world) if self.prefetch else usable_cores()
        return {"threads": threads, "prefetch": 0}


@Stock(FeedDictSettings, frameworks.TENSORFLOW, uses_session=True, borrows_decoder=True)
def feed_dict(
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
) -> GraphInput:
    """Returns placeholders fed by `threads` threads, between steps, or `prefetch` batches ahead."""
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    settings = FeedDictSettings(threads, prefetch).resolved(work, schedule.world)
    frameworks.TENSORFLOW.require("feed_dict")
    return _FeedDict(schedule, settings)


class _FeedDict(GraphInput):
    def __init__(self, schedule: Schedule, settings: FeedDictSettings) -> None:
        super().__init__(schedule)
        self._settings, self.prefetches = settings, settings.prefetch > 0
        self.batch = self._placeholders()

    @contextmanager
    def running(self, session: Any) -> Iterator[Feeds]:
        threads, ahead = self._settings.threads, self._settings.prefetch
        with closing(host_batches(self._schedule, threads, ahead)) as batches:
            yield ({self.batch[key]: batch[key] for key in batch} for batch in batches)
