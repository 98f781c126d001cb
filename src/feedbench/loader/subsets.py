"""Looks through PyTorch's Subset, as `random_split` makes, to the dataset that does the work."""

from collections.abc import Sequence
from typing import Any

from torch.utils.data import Subset


def inner(dataset: Any) -> Any:
    while type(dataset) is Subset:
        dataset = dataset.dataset
    return dataset


def inner_indices(dataset: Any, indices: Sequence[Any]) -> Sequence[Any]:
    """Returns what the inner dataset would be asked for."""
    while type(dataset) is Subset:
        indices, dataset = list(map(dataset.indices.__getitem__, indices)), dataset.dataset
    return indices


def takes_batches(dataset: Any) -> bool:
    return bool(getattr(dataset, "__getitems__", None))


def samples(dataset: Any, indices: Sequence[Any]) -> Any:
    """Returns the samples as PyTorch's own fetcher gets them."""
    if takes_batches(dataset):
        return dataset.__getitems__(indices)
    return [dataset[index] for index in indices]
