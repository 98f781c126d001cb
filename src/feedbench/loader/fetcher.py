"""Makes batches from indices in the fastest way that is safe, in the script or in a worker."""

import uuid
import weakref
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from torch.utils.data import default_collate, get_worker_info

from feedbench.loader import subsets, verdicts
from feedbench.loader.cache.keeper import Keeper
from feedbench.loader.gather import Gather
from feedbench.loader.handover import ArrivesAs, Segments
from feedbench.loader.images.way import Images
from feedbench.loader.in_flight.way import InFlight
from feedbench.loader.verdicts import GATHER, IMAGES, Verdicts, is_final, is_refused
from feedbench.pipelines._host_batches import Buffers

_SEQUENCES = (list, Sequence)  # the first is far quicker to check
_plans: weakref.WeakValueDictionary[str, "Plan"] = weakref.WeakValueDictionary()


@dataclass(eq=False)
class Plan:
    """What a loader tells its fetchers. A worker has a copy, and sends back what it finds out."""

    cache: bool
    threads: int = 1  # that one fetcher may keep busy
    verdicts: Verdicts = field(default_factory=dict)
    name: str = ""
    keeper: Keeper = field(default_factory=Keeper)

    def listen(self) -> None:
        """Makes this the copy that hears from the workers that start next."""
        if _plans.get(self.name) is not self:
            self.name = uuid.uuid4().hex
            _plans[self.name] = self


class Fetcher:
    """Makes the batches of one process. A persistent worker keeps it over all its passes."""

    def __init__(self, dataset: Any, collate_fn: Any, plan: Plan, inbox: str | None = None) -> None:
        self._dataset, self._inner, self._collate_fn = dataset, subsets.inner(dataset), collate_fn
        self._plan, self._told = plan, dict(plan.verdicts)
        worker = get_worker_info()
        self._segments = Segments(inbox) if worker and worker.dataset is dataset else None
        is_ruled_out = is_refused(plan.verdicts, GATHER)
        self._gather = None if is_ruled_out else Gather(dataset, collate_fn, plan.verdicts)
        # Any other collate_fn makes a batch of its own.
        lend = (self._segments or Buffers(1)).lend if collate_fn is default_collate else None
        self._images = Images(self._inner, plan.verdicts, plan.threads, lend)
        self._in_flight = InFlight(self._inner, plan.verdicts, self._images.end_vain_trial)

    def in_place_of(self, stock: Any) -> "_Pass":
        self._images.cache, self._kept = self._plan.keeper.opened(self._inner, self._plan.verdicts)
        return _Pass(self, stock)

    def batch(self, indices: Sequence[Any]) -> Any:
        if self._gather and (batch := self._gather.batch(indices)) is not None:
            return batch
        indices = subsets.inner_indices(self._dataset, indices)
        if self._kept:
            return self._collate_fn(self._kept.samples(indices, partial(self._made, _itself)))
        return self._made(self._collate_fn, indices)

    def _made(self, collate_fn: Any, indices: Sequence[Any]) -> Any:
        if not self._images.may_help:
            return collate_fn(self._samples(indices))
        with self._images.batch(indices) as images:
            samples = self._in_flight.samples(images.samples, len(indices), images.wait)
            samples = images.finished(samples)
        return images.collated(samples, collate_fn)

    def _samples(self, indices: Sequence[Any]) -> Any:
        if self._in_flight.is_resting():
            return subsets.samples(self._inner, indices)

        def get(part: slice) -> Any:
            is_whole = part.stop - part.start == len(indices)
            return subsets.samples(self._inner, indices if is_whole else indices[part])

        return self._in_flight.samples(get, len(indices))

    def to_send(self, batch: Any) -> Any:
        """Returns what PyTorch is to hand to the training loop for a batch."""
        if self._segments is None:
            return batch
        found = self._plan.verdicts
        if self._collate_fn is default_collate and {GATHER, IMAGES} & {*verdicts.used(found)}:
            batch = self._segments.packed(batch)
        if found == self._told:
            return batch
        news = {way: each for way, each in found.items() if each != self._told.get(way)}
        self._told = dict(found)
        return ArrivesAs(_with_news, (self._plan.name, news, batch))


def _with_news(name: str, news: Verdicts, batch: Any) -> Any:
    if plan := _plans.get(name):
        # A difference that one worker has found is not undone by another's passing its check.
        if is_refused(plan.verdicts, IMAGES):
            news.pop(IMAGES, None)
        plan.verdicts |= {way: news[way] for way in news if not is_final(plan.verdicts, way)}
    return batch


class _Pass:
    """Stands for PyTorch's fetcher of one pass. It works through that, which `profile` watches."""

    def __init__(self, fetcher: Fetcher, stock: Any) -> None:
        self._fetcher, self._stock = fetcher, stock
        stock.dataset, stock.collate_fn = _Batches(fetcher, stock.dataset), _itself

    def fetch(self, indices: Any) -> Any:
        return self._fetcher.to_send(self._stock.fetch(indices))


class _Batches:
    def __init__(self, fetcher: Fetcher, dataset: Any) -> None:
        self._fetcher, self.dataset = fetcher, dataset

    def __getitems__(self, indices: Any) -> Any:
        can_be_cut = isinstance(indices, _SEQUENCES) or hasattr(indices, "__array__")
        return self._fetcher.batch(indices if can_be_cut else list(indices))


def _itself(batch: Any) -> Any:
    return batch
