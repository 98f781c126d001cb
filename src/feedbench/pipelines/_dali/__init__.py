"""`dali` is NVIDIA DALI, with CPU operators without a GPU and mixed decoding with one."""

from typing import Any

from feedbench import frameworks
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._settings import Stock, ThreadSettings
from feedbench.workloads.workload import Workload


@Stock(ThreadSettings, frameworks.DALI, reader="dali", has_gpu_operators=True)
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
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> Any:
    """Returns a `DALIGenericIterator` of PyTorch tensors, on PyTorch's current GPU if any."""
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    settings = ThreadSettings(threads, prefetch).resolved(work, schedule.world)
    frameworks.DALI.require("dali")
    from feedbench.pipelines._dali.iterator import DaliIterator

    return DaliIterator(schedule, settings.threads, settings.prefetch)
