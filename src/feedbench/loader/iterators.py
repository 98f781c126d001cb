"""PyTorch's own iterators over a loader, each with a Fetcher in place of its fetcher."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

from torch.utils.data import _DatasetKind, get_worker_info
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from feedbench.loader.fetcher import Fetcher, Plan


class _WithNoWorkers(_BaseDataLoaderIter):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._num_workers = 0


class InProcess(_SingleProcessDataLoaderIter, _WithNoWorkers):
    """Fetches in the script's own process, even for a loader that was given workers."""

    def __init__(self, loader: Any, fetcher: Fetcher) -> None:
        super().__init__(loader)
        self._dataset_fetcher: Any = fetcher.in_place_of(self._dataset_fetcher)
        if loader.num_workers:
            self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        # As with workers, the sampler starts anew and takes its seed now, so the order is the same.
        super()._reset(loader, first_iter)
        indices: Any = self._sampler_iter
        self._sampler_iter: Any = chain(list(islice(indices, 1)), indices)


@dataclass(frozen=True)
class WorkerStart:
    """Is a worker's `worker_init_fn`. It calls the user's, and then installs the Fetcher."""

    users: Callable[[int], Any] | None
    plan: Plan

    def __call__(self, worker: int) -> None:
        if self.users:
            self.users(worker)
        create, dataset = _DatasetKind.create_fetcher, get_worker_info().dataset
        made: list[Fetcher] = []

        def create_faster(*arguments: Any) -> Any:
            stock = create(*arguments)
            if stock.dataset is not dataset:  # it is for a loader inside the dataset
                return stock
            if not made:
                made.append(Fetcher(dataset, stock.collate_fn, self.plan))
            return made[0].in_place_of(stock)

        _DatasetKind.create_fetcher = staticmethod(create_faster)  # in this worker only


class WithWorkers(_MultiProcessingDataLoaderIter):
    def __init__(self, loader: Any, plan: Plan) -> None:
        self._plan = plan
        plan.listen()
        super().__init__(loader)

    @property
    def _worker_init_fn(self) -> WorkerStart:
        return WorkerStart(self._users_init_fn, self._plan)

    @_worker_init_fn.setter
    def _worker_init_fn(self, users: Any) -> None:
        self._users_init_fn = users
