"""PyTorch's own iterators over a loader, each with a Fetcher in place of its fetcher."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from torch.utils.data import _DatasetKind, get_worker_info
from torch.utils.data.dataloader import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)

from feedbench.loader.fetcher import Fetcher, Plan
from feedbench.loader.handover import Inbox


class _WithNoWorkers(_BaseDataLoaderIter):
    def __init__(self, loader: Any) -> None:
        super().__init__(loader)
        self._num_workers = 0


class InProcess(_SingleProcessDataLoaderIter, _WithNoWorkers):
    """Fetches in the script's own process, even for a loader that was given workers."""

    def __init__(self, loader: Any, fetcher: Fetcher) -> None:
        super().__init__(loader)
        self._fetcher = fetcher
        self._dataset_fetcher: Any = fetcher.in_place_of(self._dataset_fetcher)
        if loader.num_workers:
            self._reset(loader, first_iter=True)

    def _reset(self, loader: Any, first_iter: bool = False) -> None:
        # The sampler starts anew and runs as far ahead as for workers, so its draws are the same.
        super()._reset(loader, first_iter)
        indices: Any = self._sampler_iter
        ready = deque(islice(indices, loader.num_workers * loader.prefetch_factor))
        self._sampler_iter: Any = _after(ready, indices)
        if not first_iter:  # a persistent worker, too, makes a fetcher for each pass
            how = self._auto_collation, self._collate_fn, self._drop_last
            stock = _DatasetKind.create_fetcher(self._dataset_kind, self._dataset, *how)
            self._dataset_fetcher = self._fetcher.in_place_of(stock)

    def _shutdown_workers(self) -> None:
        """Does nothing. Scripts call it to end a loader's persistent workers."""


def _after(ready: deque[Any], later: Iterator[Any]) -> Iterator[Any]:
    for each in later:
        ready.append(each)
        yield ready.popleft()
    yield from ready


@dataclass(frozen=True)
class WorkerStart:
    """A `worker_init_fn` that calls the user's, and then installs the Fetcher."""

    users: Callable[[int], Any] | None
    plan: Plan
    inbox: str | None = None

    def __call__(self, worker: int) -> None:
        if self.users:
            self.users(worker)
        create, dataset = _DatasetKind.create_fetcher, get_worker_info().dataset
        made: list[Fetcher] = []

        def create_faster(kind: Any, its: Any, batches: bool, collate_fn: Any, drops: bool) -> Any:
            stock = create(kind, its, batches, collate_fn, drops)
            if its is not dataset:  # it is for a loader inside the dataset
                return stock
            if not made:
                made.append(Fetcher(dataset, collate_fn, self.plan, self.inbox))
            return made[0].in_place_of(stock)

        _DatasetKind.create_fetcher = staticmethod(create_faster)  # in this worker only


class WithWorkers(_MultiProcessingDataLoaderIter):
    def __init__(self, loader: Any, plan: Plan) -> None:
        self._plan = plan
        self._inbox: Inbox | None = Inbox()
        plan.listen()
        super().__init__(loader)

    def _shutdown_workers(self) -> None:
        super()._shutdown_workers()
        self._inbox = None  # a script may keep an iterator that has ended

    @property
    def _worker_init_fn(self) -> WorkerStart:
        inbox = self._inbox.name if self._inbox else None
        return WorkerStart(self._users_init_fn, self._plan, inbox)

    @_worker_init_fn.setter
    def _worker_init_fn(self, users: Any) -> None:
        self._users_init_fn = users
