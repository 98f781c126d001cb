"""Reads a DataLoader's settings, its samplers, and which dataset each of its indices leads to."""

from __future__ import annotations

import bisect
import math
import sys
from types import FrameType, FunctionType
from typing import Any, Callable, List

from .. import handlers, places
from ..facts import LoaderFacts
from ..objects import ByIdentity, attributes, variables

_DRAWS = {"shuffle", "randperm", "permutation", "multinomial", "randint", "choice", "sample"}
_SUBSET_INDICES = 32
_APART = 1 << 32  # the numbers of two datasets' samples

Numbering = Callable[[List[int]], List[int]]


def of(source: Any) -> LoaderFacts:
    dataset = source.dataset
    is_stream = isinstance(dataset, sys.modules["torch.utils.data"].IterableDataset)
    samplers = _samplers(source)
    method = getattr(type(dataset), "__iter__" if is_stream else "__getitem__", None)
    sampler, length = samplers[-1], None if is_stream else _length(samplers[-1])
    sizes = (attributes(each).get("batch_size") for each in samplers)
    # Lightning's DistributedSamplerWrapper holds the script's sampler in a dataset.
    wrapped = attributes(attributes(sampler).get("dataset")).get("_sampler")
    outer = [_ways(each, is_outer=True) for each in samplers[:-1]]
    splits = zip([*samplers, wrapped], [*outer, _ways(sampler), _ways(wrapped)])
    return {
        "dataset": type(dataset).__name__,
        "dataset_site": places.definition(method),
        "size": None if is_stream else _length(dataset) or 0,
        "batch_size": next((each for each in sizes if type(each) is int), None),
        "workers": source.num_workers,
        "prefetch_factor": getattr(source, "prefetch_factor", None),
        "sampler": type(sampler).__name__,
        "sampler_length": length and length // math.prod(outer),
        "splits": [(type(each).__name__, ways) for each, ways in splits if ways > 1],
        "subset": _subset(dataset),
        "replacement": getattr(sampler, "replacement", False) is True,
        "shuffles": any(map(_shuffles, samplers)),
        "has_set_epoch": any(hasattr(type(each), "set_epoch") for each in samplers),
        "is_overfit_test": _is_overfit_test(),
    }


def batches_a_round(source: Any) -> int:
    """Returns the batches of a BatchSampler that another sampler, which has no end, repeats. It is
    0 for any other loader.
    """
    outer, *inner = _samplers(source)
    is_repeated = len(inner) == 2 and not hasattr(type(outer), "__len__")
    is_plain = is_repeated and type(inner[0]) is sys.modules["torch.utils.data"].BatchSampler
    return len(inner[0]) if is_plain and _length(inner[1]) else 0


def _subset(dataset: Any) -> tuple[int, list[int]] | None:
    if type(dataset) is not sys.modules["torch.utils.data"].Subset:
        return None
    with handlers.suppress(Exception):
        first = list(range(min(_SUBSET_INDICES, len(dataset))))
        return _length(dataset.dataset) or 0, _through_subset(dataset.indices, list)(first)
    return None


def _is_overfit_test() -> bool:
    """Tells whether Lightning opens this pass, and was told to train on the same few batches."""
    frame: FrameType | None = sys._getframe()
    while frame and not str(frame.f_globals.get("__name__")).endswith(".loops.fit_loop"):
        frame = frame.f_back
    trainer = frame and attributes(variables(frame).get("self")).get("trainer")
    return bool(attributes(trainer).get("overfit_batches"))


def _samplers(source: Any) -> list[Any]:
    """Returns the samplers, from the outermost to the one that chooses the samples."""
    chain = [source.sampler if source.batch_sampler is None else source.batch_sampler]
    while len(chain) < 6:
        held = (attributes(chain[-1]).get(name) for name in ("batch_sampler", "sampler"))
        inner = next((each for each in held if each is not None), None)
        if inner is None:
            break
        chain.append(inner)
    return chain


def _ways(sampler: Any, *, is_outer: bool = False) -> int:
    """Returns among how many ranks a sampler shares out what it is given."""
    fields = attributes(sampler)
    if "process_index" in fields and type(sampler).__module__.startswith("accelerate."):
        ways = fields.get("num_processes")
    elif is_outer or "rank" not in fields:  # a wrapper may only have copied those settings
        return 1
    else:
        ways = fields.get("num_replicas", fields.get("world_size"))
    return ways if type(ways) is int and ways > 1 else 1


def _shuffles(sampler: Any) -> bool:
    """Tells whether a sampler means to shuffle. An order sorted by length looks just as random."""
    switch = attributes(sampler).get("shuffle")
    if isinstance(switch, bool):
        return switch
    methods = (each for kind in type(sampler).__mro__ for each in vars(kind).values())
    codes = (each.__code__ for each in methods if isinstance(each, FunctionType))
    return any(_DRAWS.intersection(code.co_names) for code in codes)


def _length(sized: Any) -> int | None:
    # A user's `__len__` may count by running through, or draw, so only a dataset's is called.
    home = getattr(getattr(type(sized), "__len__", None), "__module__", None) or ""
    is_safe = home.startswith(("torch.", "torchdata.")) or hasattr(type(sized), "__getitem__")
    with handlers.suppress(Exception):
        return len(sized) if is_safe else None
    return None


class Numbers:
    """Numbers datasets and their samples, without keeping any. A sample has the same number
    through whichever Subset or ConcatDataset it is reached.
    """

    def __init__(self) -> None:
        self._given, self._count = ByIdentity(), 0

    def of(self, value: Any) -> int:
        """Returns an object's number."""
        if self._given.get(value) is None:
            try:
                self._given.put(value, self._count + 1)
            except TypeError:  # a list has no weak references
                return -id(value)
            self._count += 1
        return int(self._given.get(value))

    def of_samples(self, dataset: Any) -> Numbering:
        """Returns a function from a dataset's indices to the numbers of those samples."""
        data, fields = sys.modules["torch.utils.data"], attributes(dataset)
        if issubclass(type(dataset), data.Subset) and {"dataset", "indices"} <= fields.keys():
            return _through_subset(fields["indices"], self.of_samples(fields["dataset"]))
        if type(dataset) is data.ConcatDataset and len(dataset.datasets) <= 64:
            parts = [self.of_samples(each) for each in dataset.datasets]
            return _through_parts([0, *dataset.cumulative_sizes], parts)
        # A dataset that is switched to serve another split changes its length.
        first = hash((self.of(dataset), _length(dataset))) % _APART * _APART
        return lambda indices: [first + index for index in indices]


def _through_subset(chosen: Any, inner: Numbering) -> Numbering:
    def numbering(indices: list[int]) -> list[int]:
        if type(chosen) in (list, tuple, range):
            return inner([int(chosen[index]) for index in indices])
        home = type(chosen).__module__
        is_at_hand = home == "numpy" or (home == "torch" and chosen.device.type == "cpu")
        return inner(chosen[indices].tolist()) if is_at_hand else []

    return numbering


def _through_parts(starts: list[int], parts: list[Numbering]) -> Numbering:
    def numbering(indices: list[int]) -> list[int]:
        found = ((bisect.bisect(starts, index) - 1, index) for index in indices)
        return [number for at, index in found for number in parts[at]([index - starts[at]])]

    return numbering
