"""Gives the faster ways to torchdata's StatefulDataLoader, which Accelerate may be told to use."""

from typing import Any

from torchdata import stateful_dataloader as torchdata  # type: ignore[import-untyped]

from feedbench.loader.dataloader import DataLoader
from feedbench.loader.fetcher import Fetcher
from feedbench.loader.iterators import WorkerStart


class StatefulDataLoader(DataLoader[Any], torchdata.StatefulDataLoader):
    """Keeps torchdata's own iterators, and so its checkpoints, which name each worker."""

    def state_dict(self) -> Any:
        if self.cache and self._iterator is None:  # torchdata then starts the next pass already
            self._plan.keeper.begin_pass(self, self._obstacle(), self._plan.verdicts)
        return super().state_dict()

    def _needs_no_workers(self) -> bool:
        return False

    def _get_iterator(self) -> Any:
        make, users = super(DataLoader, self)._get_iterator, self.worker_init_fn
        if self._obstacle():
            return make()
        plan = self._next_plan()
        if not self.num_workers:
            iterator, fetcher = make(), Fetcher(self.dataset, self.collate_fn, plan)
            iterator._dataset_fetcher = fetcher.in_place_of(iterator._dataset_fetcher)
            iterator._dataset_fetcher.dataset = self.dataset  # whose state torchdata saves
            return iterator
        plan.listen()
        self.worker_init_fn: Any = WorkerStart(users, plan)
        try:
            return make()
        finally:
            self.worker_init_fn = users
