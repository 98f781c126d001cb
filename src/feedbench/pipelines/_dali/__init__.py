"""`dali` is NVIDIA DALI, with CPU operators without a GPU and mixed decoding with one."""

from dataclasses import dataclass
from typing import Any

from feedbench import frameworks
from feedbench.data.source import SampleSource
from feedbench.machine.cores import cores_per_replica
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._settings import Settings, Stock, count
from feedbench.workloads.workload import Workload


@dataclass(frozen=True)
class DaliSettings(Settings):
    threads: Any = count(minimum=1)
    prefetch: Any = count(minimum=1)

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        files = isinstance(work.source, SampleSource)
        return {"threads": cores_per_replica(world) if files else 1, "prefetch": 2}


@Stock(DaliSettings, frameworks.DALI, reader="dali", has_gpu_operators=True)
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
    """Returns a `DALIGenericIterator` of PyTorch tensors, on PyTorch's current GPU if any."""
    schedule = Schedule(work, rank, world, shuffle, first_epoch, epochs, evaluate)
    settings = DaliSettings(threads, prefetch).resolved(work, schedule.world)
    frameworks.DALI.require("dali")
    from feedbench.pipelines._dali.iterator import DaliIterator

    return DaliIterator(schedule, settings.threads, settings.prefetch)
