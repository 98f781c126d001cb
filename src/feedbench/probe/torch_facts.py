"""What a DataLoader's settings say."""

from __future__ import annotations

import sys
from types import FunctionType
from typing import Any

from . import handlers, places

_DRAWS = {"shuffle", "randperm", "permutation", "multinomial", "randint", "choice", "sample"}


def of(source: Any) -> dict[str, Any]:
    dataset = source.dataset
    is_stream = isinstance(dataset, sys.modules["torch.utils.data"].IterableDataset)
    samplers = _samplers(source)
    size = None if is_stream else _length(dataset) or 0
    method = getattr(type(dataset), "__iter__" if is_stream else "__getitem__", None)
    sampler = samplers[-1] if samplers else None
    batch_size = getattr(source.batch_sampler, "__dict__", {}).get("batch_size")
    return {
        "dataset": type(dataset).__name__,
        "dataset_site": places.definition(method),
        "size": size,
        "batch_size": batch_size if type(batch_size) is int else None,
        "workers": source.num_workers,
        "persistent": bool(getattr(source, "persistent_workers", False)),
        "prefetch_factor": getattr(source, "prefetch_factor", None),
        "sampler": type(sampler).__name__,
        "sampler_length": None if is_stream else _length(sampler),
        "replacement": getattr(sampler, "replacement", False) is True,
        "shuffles": any(map(_shuffles, samplers)),
        "has_set_epoch": any(hasattr(type(each), "set_epoch") for each in samplers),
    }


def _samplers(source: Any) -> list[Any]:
    """From the outermost to the one that chooses the samples."""
    chain = [source.sampler if source.batch_sampler is None else source.batch_sampler]
    while len(chain) < 4 and getattr(chain[-1], "__dict__", {}).get("sampler") is not None:
        chain.append(chain[-1].sampler)
    return chain


def _shuffles(sampler: Any) -> bool:
    """Whether it is meant to. An order that is sorted by length looks just as random."""
    switch = getattr(sampler, "__dict__", {}).get("shuffle")
    if isinstance(switch, bool):
        return switch
    methods = (each for kind in type(sampler).__mro__ for each in vars(kind).values())
    codes = (each.__code__ for each in methods if isinstance(each, FunctionType))
    return any(_DRAWS.intersection(code.co_names) for code in codes)


def _length(sized: Any) -> int | None:
    """A user's `__len__` may count by running through, or draw, so only a dataset's is called."""
    is_torchs = type(sized).__module__.startswith("torch.")
    with handlers.suppress(Exception):
        return len(sized) if is_torchs or hasattr(type(sized), "__getitem__") else None
    return None
