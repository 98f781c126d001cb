"""Finds where the shards start under a prefix."""

from feedbench.data import registry
from feedbench.data.files import listing
from feedbench.data.files.listing import FEW_IMAGES
from feedbench.data.gathering.shards import is_image, may_be_data
from feedbench.data.storage import objects
from feedbench.data.storage.objects import Prefix

_DEEPEST = 6


def way_down(top: Prefix) -> tuple[list[Prefix], list[str]]:
    """Returns the prefixes from `top` down through train/ and wrappers to the data, and notes."""
    way, beside = [top], list[str]()
    while len(way) < _DEEPEST and (inner := _inner(above := way[-1])):
        folders = (f"{above.url}/{name}/" for name in above.folders)
        beside += (url.removeprefix(f"{top.url}/") for url in folders if url != f"{inner.url}/")
        way.append(inner)
    passed = f", and passed over {listing.some(beside)}" if beside else ""
    return way, [f"Read {way[-1].url.removeprefix(f'{top.url}/')}/{passed}."] * (len(way) > 1)


def _inner(prefix: Prefix) -> Prefix | None:
    containers = registry.container_names()
    images = sum(map(is_image, prefix.files))
    names = (file.name.lower() for file in prefix.files if may_be_data(file))
    if images > FEW_IMAGES or any(map(containers.search, names)):
        return None
    training = [name for name in prefix.folders if listing.is_training(name)]
    training = [name for name in training if name.lower() == "train"] or training
    if len(only := training or prefix.folders) != 1:
        return None
    inner = objects.under(f"{prefix.url}/{only[0]}")
    return inner if sum(map(is_image, inner.files)) <= 1 else None  # or it may be a class
