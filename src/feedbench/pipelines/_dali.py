"""NVIDIA DALI: CPU operators without a GPU, mixed decoding with one."""

from dataclasses import dataclass
from typing import Any

from feedbench import frameworks
from feedbench.data.source import SampleSource
from feedbench.machine.cores import cores_per_replica
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._settings import Settings, count
from feedbench.workloads.workload import Workload


def dali(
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
) -> Any:
    """A `DALIGenericIterator` of PyTorch tensors, on PyTorch's current GPU where there is one."""
    schedule = Schedule(work, rank, world, shuffle, first_epoch, epochs, evaluate)
    settings = DaliSettings(threads, prefetch).resolved(work, schedule.world)
    frameworks.DALI.require("dali")
    from feedbench.pipelines._dali_iterator import DaliIterator

    return DaliIterator(schedule, settings.threads, settings.prefetch)


@dataclass(frozen=True)
class DaliSettings(Settings):
    threads: Any = count(minimum=1)
    prefetch: Any = count(minimum=1)

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        files = isinstance(work.source, SampleSource)
        return {"threads": cores_per_replica(world) if files else 1, "prefetch": 2}

    @property
    def depth(self) -> int:
        return int(self.prefetch)
