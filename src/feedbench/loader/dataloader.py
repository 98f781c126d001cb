"""Defines `feedbench.DataLoader`."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import torch
from torch.utils import data

from feedbench.errors import FeedbenchError
from feedbench.loader import in_accelerate, verdicts
from feedbench.loader.draws import Generators
from feedbench.loader.fetcher import Fetcher, Plan
from feedbench.loader.gather import Gather
from feedbench.loader.iterators import InProcess, WithWorkers
from feedbench.loader.verdicts import CACHE, GATHER, IMAGES, Verdict
from feedbench.machine import launcher
from feedbench.machine.cores import cores_per_replica
from feedbench.units import plural

_MOST_THREADS = 8  # the Python around each sample cannot keep more of them busy
_WORTH_A_WORKER_BYTES = 2_000_000  # a smaller batch is quicker to gather than to receive
_LOOKED_AT = 8
_COULD_CACHE = Verdict(False, "With cache=True, each image would be decoded only once.")
_Sample_co = TypeVar("_Sample_co", covariant=True)


class DataLoader(data.DataLoader[_Sample_co]):
    """PyTorch's DataLoader, which fetches its batches in the fastest way that is safe.

    The order and the random draws are those of PyTorch's own. A faster way is used only once it has
    given what the dataset gives. `cache=True` keeps what comes before the first random step.
    """

    # Lightning reads the arguments from this signature, to make a copy with another sampler.
    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[Any] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], Any] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        cache: bool = False,
        **keywords: Any,
    ) -> None:
        if not isinstance(cache, bool):
            raise FeedbenchError(f"cache must be True or False, not {cache!r}.")
        # By name, since Lightning may record this call and then replace some of its arguments.
        super().__init__(
            dataset,
            batch_size=batch_size,
            shuffle=shuffle,
            sampler=sampler,
            batch_sampler=batch_sampler,
            num_workers=num_workers,
            collate_fn=collate_fn,
            pin_memory=pin_memory,
            drop_last=drop_last,
            timeout=timeout,
            worker_init_fn=worker_init_fn,
            multiprocessing_context=multiprocessing_context,
            generator=generator,
            **keywords,
        )
        self.cache, self._plan = cache, Plan(cache)

    def __iter__(self) -> Any:
        if self.cache:
            self._plan.keeper.begin_pass(self, self._obstacle(), self._plan.verdicts)
        return super().__iter__()

    @property
    def ways(self) -> tuple[str, ...]:
        """Names the faster ways that have been seen in use so far."""
        return verdicts.used(self._plan.verdicts)

    def explain(self) -> str:
        """Says what the loader does for this dataset, and why not more.

        Before the first batch it fetches a few samples to find out, and leaves the seeds alone.
        """
        name = type(self.dataset).__name__
        if obstacle := self._obstacle():
            text = f"{name} is loaded just as PyTorch's DataLoader loads it, since {obstacle}."
            return text + " Nothing is cached." * self.cache
        found = self._plan.verdicts
        if not self.ways and set(found) <= {GATHER}:
            try:
                found = self._looked_at()
            except FeedbenchError:
                raise
            except Exception as error:  # its own sampler may give other keys, or batches that fit
                cause = f"a few samples of {name}, taken by number, raised {type(error).__name__}"
                return f"Call this after the first batch, since {cause}."
        if IMAGES in verdicts.used(found):
            found = {way: each for way, each in found.items() if way != GATHER}
            if found[IMAGES].decodes:
                found.setdefault(CACHE, _COULD_CACHE)
        where = f"by {plural(self.num_workers, 'worker')}"
        if not self.num_workers:
            where = "in this process while the loop waits; with num_workers it would load meanwhile"
        elif self._needs_no_workers():
            where = "in this process, which is quicker than to receive such batches from workers"
        how = "" if verdicts.used(found) else "just as PyTorch's DataLoader loads it, "
        return verdicts.explanation(f"{name} is loaded {how}{where}.", found)

    def _obstacle(self) -> str | None:
        if isinstance(self.dataset, data.IterableDataset | data.MapDataPipe):
            return "it is a stream or a DataPipe, and the faster ways need samples by index"
        return None if self._auto_collation else "with batch_size=None it makes its own batches"

    def _get_iterator(self) -> Any:
        if self._obstacle():
            return super()._get_iterator()
        plan = self._next_plan()
        if not self.num_workers or self._needs_no_workers():
            return InProcess(self, Fetcher(self.dataset, self.collate_fn, plan))
        self.check_worker_number_rationality()
        return WithWorkers(self, plan)

    def _next_plan(self) -> Plan:
        plan = self._plan
        plan.threads = min(_MOST_THREADS, max(1, _cores() // max(1, self.num_workers)))
        return plan

    def _needs_no_workers(self) -> bool:
        if self._obstacle():
            return False
        gather = Gather(self.dataset, self.collate_fn, self._plan.verdicts)
        size = getattr(self.batch_sampler, "batch_size", None)
        if GATHER not in self.ways or self.worker_init_fn or self.timeout or gather.reads_files:
            return False
        return isinstance(size, int) and size * gather.sample_bytes < _WORTH_A_WORKER_BYTES

    def _looked_at(self) -> verdicts.Verdicts:
        """Returns the verdicts of a copy that has fetched one batch, in a worker if this would."""
        count = len(self.dataset) if hasattr(self.dataset, "__len__") else 0
        size = min(count, self.batch_size or _LOOKED_AT, _LOOKED_AT)
        if not size:
            return {}
        copy = DataLoader[Any](
            self.dataset,
            batch_sampler=[[count * step // size for step in range(size)]],
            num_workers=min(1, self.num_workers),
            collate_fn=self.collate_fn,
            worker_init_fn=self.worker_init_fn,
            multiprocessing_context=self.multiprocessing_context,
            generator=torch.Generator(),
            cache=self.cache,
        )
        generators = Generators(self.dataset)
        before = generators.states()
        try:
            list(copy)
        finally:
            generators.restore(before)
        return copy._plan.verdicts


@cache
def _cores() -> int:
    """Returns this rank's share of the host's cores."""
    with suppress(FeedbenchError):
        if launched := launcher.in_environment():
            return cores_per_replica(launched.world)
    return cores_per_replica(1)


in_accelerate.install(DataLoader)
