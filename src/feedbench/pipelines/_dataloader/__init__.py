"""`dataloader` is PyTorch's DataLoader, whose workers make whole batches with `fast`'s code."""

from dataclasses import dataclass
from typing import Any

from feedbench import frameworks
from feedbench.data.source import Array
from feedbench.machine.cores import cores_per_replica
from feedbench.pipelines._read_ahead import Reader
from feedbench.pipelines._schedule import Schedule, Step
from feedbench.pipelines._settings import Stock, StreamSettings, count
from feedbench.workloads import layout, on_host
from feedbench.workloads.workload import Workload, only_gathers

_SHARED_FROM_BYTES = 500_000  # a smaller batch is quicker to pickle than to share


@dataclass(frozen=True)
class DataLoaderSettings(StreamSettings):
    workers: Any = count(minimum=0)
    prefetch: Any = count(minimum=1)

    def defaults(self, work: Workload, world: int) -> dict[str, Any]:
        # Gathering a batch in memory costs a sixth of what a worker would take to send it.
        return {"workers": 0 if only_gathers(work) else cores_per_replica(world), "prefetch": 2}

    @property
    def depth(self) -> int:
        return int(self.workers * self.prefetch)

    def arguments(self) -> dict[str, Any]:
        """Returns the DataLoader's keywords for these settings, which must be resolved."""
        import torch

        return {
            "num_workers": self.workers,
            "prefetch_factor": self.prefetch if self.workers else None,
            "persistent_workers": self.workers > 0,
            # Without workers there is no pinning thread, and the loop would wait for the copy.
            "pin_memory": self.workers > 0 and torch.cuda.is_available(),
        }


@Stock(DataLoaderSettings, frameworks.TORCH, borrows_decoder=True)
def dataloader(
    work: Workload,
    *,
    rank: int | None = None,
    world: int | None = None,
    shuffle: bool = True,
    first_epoch: int = 0,
    epochs: int = 1,
    evaluate: bool = False,
    workers: int | None = None,
    prefetch: int | None = None,
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> Any:
    """Returns a `DataLoader` with `workers` lasting processes, each `prefetch` batches ahead.

    Its workers decode and transform with feedbench's own code. `torchvision` has the usual code.
    For rows that are in memory it has no workers unless you ask for some, and the loop should take
    each batch during the step before, as a CUDA prefetcher does.
    """
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    settings = DataLoaderSettings(workers, prefetch).resolved(work, schedule.world)
    schedule.lanes = max(1, settings.workers)
    frameworks.TORCH.require("dataloader")
    import torch

    from feedbench.pipelines._dataloader.sampler import ScheduleSampler

    return torch.utils.data.DataLoader(
        Batches(schedule, is_read_ahead=workers is None),
        batch_size=None,
        sampler=ScheduleSampler(schedule),
        **settings.arguments(),
    )


class Batches:
    """A map-style dataset whose items are batches, so there is nothing to collate."""

    def __init__(self, schedule: Schedule, *, is_read_ahead: bool) -> None:
        self._work, self._reader = schedule.work, Reader(schedule)
        self.is_read_ahead = is_read_ahead  # by feedbench's loop, even with no workers

    def __len__(self) -> int:
        return len(self._work)

    def __getitem__(self, step: Step) -> Any:
        import torch

        work, epoch, ids = self._reader.work_for(step), step.epoch, step.ids
        empty = on_host.empty_batch(work, ids.copy())
        arrays = {key: empty[key] for key in layout.columns(work)}
        is_sent, shared = torch.utils.data.get_worker_info() is not None, None
        if is_sent and arrays["x"].nbytes >= _SHARED_FROM_BYTES:
            # Written straight into shared memory, as default_collate does, which saves a copy.
            shared = _in_shared_memory(arrays)
            arrays = {key: tensor.numpy() for key, tensor in shared.items()}
        for task in on_host.fill_tasks(work, arrays, ids, epoch):
            task()
        return (shared or _ArrivesAsTensors(arrays)) if is_sent else _as_tensors(arrays)


def _in_shared_memory(arrays: dict[str, Array]) -> dict[str, Any]:
    """Returns an empty batch in one segment, since each costs a hand-shake with the worker."""
    import torch

    batch = _as_tensors(arrays)
    widest_first = sorted(batch, key=lambda key: -arrays[key].itemsize)  # so that each is aligned
    sizes = [arrays[key].nbytes for key in widest_first]
    segment = torch.empty(0, dtype=torch.uint8).set_(torch.UntypedStorage._new_shared(sum(sizes)))
    for key, part in zip(widest_first, segment.split(sizes), strict=True):
        tensor = part.view(batch[key].dtype).view(batch[key].shape)
        batch[key] = tensor if key == "x" else tensor.copy_(batch[key])
    return batch


@dataclass(frozen=True)
class _ArrivesAsTensors:
    """A worker's batch of arrays, which is unpickled as a dict of tensors."""

    arrays: dict[str, Array]

    def __reduce__(self) -> tuple[Any, ...]:
        return _as_tensors, (self.arrays,)


def _as_tensors(arrays: dict[str, Array]) -> dict[str, Any]:
    import torch

    return {key: torch.from_numpy(array) for key, array in arrays.items()}
