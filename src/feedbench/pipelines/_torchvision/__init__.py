"""`torchvision` is the usual PyTorch input: Pillow, torchvision's transforms and a DataLoader."""

from typing import Any

from feedbench import frameworks
from feedbench.errors import FeedbenchError
from feedbench.pipelines._dataloader import DataLoaderSettings
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._settings import Stock
from feedbench.workloads.workload import Workload

_STOCK = Stock(DataLoaderSettings, frameworks.TORCHVISION, needs_images=True)


@_STOCK
def torchvision(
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

    Its dataset decodes one image at a time with Pillow and applies torchvision's transforms, and
    PyTorch collates the batches. It takes only the workloads that decode and crop images.
    """
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    settings = DataLoaderSettings(workers, prefetch).resolved(work, schedule.world)
    schedule.lanes = max(1, settings.workers)
    if misfit := _STOCK.misfit(work):
        raise FeedbenchError(f"torchvision cannot run: {misfit}")
    frameworks.TORCHVISION.load("torchvision")
    from torch.utils.data import DataLoader

    from feedbench.pipelines._dataloader.sampler import ScheduleSampler
    from feedbench.pipelines._torchvision.dataset import Images, KeyBatches

    sampler = ScheduleSampler(schedule)
    loader = DataLoader(Images(schedule), batch_sampler=KeyBatches(sampler), **settings.arguments())
    # Lightning looks here to see that the data is shared out already. DataLoader forbids setattr.
    vars(loader)["sampler"] = sampler
    return loader
