"""Reads images under a prefix where they are, as the same folder on a disk would be read."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

import numpy as np

from feedbench.data import registry, split_lists, states
from feedbench.data.compact import Paths, some_paths
from feedbench.data.encoded import EncodedSource, FileSource, Range
from feedbench.data.files import labels, listing
from feedbench.data.found import Hints
from feedbench.data.gathering.object_tree import Tree
from feedbench.data.readers import image_folder
from feedbench.data.source import Array
from feedbench.data.storage import in_flight
from feedbench.data.storage.attempts import StorageError
from feedbench.data.storage.objects import Prefix
from feedbench.data.storage.remote import NotInPlace, RemoteFile
from feedbench.errors import FeedbenchError


class InDoubt(Exception):
    """Is raised with the cause, for images that only a copy of the files could settle."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ObjectSource(EncodedSource):
    """Holds an image in each object."""

    prefix: str
    keys: Sequence[str] = field(repr=False)  # each starts with a slash, and follows the prefix
    versions: Sequence[str] = field(repr=False)
    sizes: Array = field(repr=False)

    def take(self, rows: Array) -> Self:
        keys, versions = some_paths(self.keys, rows), some_paths(self.versions, rows)
        sizes, labels = self.sizes[rows], self.labels[rows]
        return replace(self, keys=keys, versions=versions, sizes=sizes, labels=labels)

    def sample(self, row: int) -> Range:
        url, size = self.prefix + self.keys[row], int(self.sizes[row])
        return Range(RemoteFile(url, size, self.versions[row]), 0, size, url)

    def files(self) -> Sequence[str]:
        return []

    def fingerprint(self, rows: Array) -> list[object]:
        return [states.digest(self.sample(row).file.state() for row in rows.tolist())]

    def portable_fingerprint(self) -> Iterator[bytes]:
        yield self.labels.tobytes()
        yield from (key.encode() for key in self.keys)

    def stored_bytes(self) -> int:
        return int(self.sizes.sum())

    def work_in_python(self, reader: str) -> list[str]:
        return ["read each object"]

    @property
    def is_remote(self) -> bool:
        return True


def read(top: Prefix, origin: str, hints: Hints) -> ObjectSource | None:
    """Returns the images under a prefix, or None if they are not its data."""
    with in_flight.Pool() as pool:
        tree = Tree(top, pool)
        try:
            source = image_folder.read_listed(listing.of(tree.path), hints)
        except (StorageError, NotInPlace):
            raise
        except FeedbenchError as error:
            if not _are_the_data(tree, tree.path, False, hints):
                return None
            raise FeedbenchError(tree.as_urls(str(error))) from None
    root = Path(source.found.details.get("folder", tree.path))
    if source.kind == "image" and _are_the_data(tree, root, (source.classes or 0) > 1, hints):
        return _as_objects(source, tree, str(root), origin)
    return None


def _are_the_data(tree: Tree, root: Path, has_classes: bool, hints: Hints) -> bool:
    """Returns whether the images are the data, or raises InDoubt if another file has a say."""
    if hints.format or not tree.images:
        return bool(tree.images)
    others = [(folder, name) for folder, listed in tree.seen.items() for name in listed.others]
    containers, wants_labels = registry.container_names(), not labels.unwanted(hints)
    if any(containers.search(name.lower()) for _, name in others):
        return False  # the images may only illustrate those
    way = {root, *root.parents}
    usual = {str(file).lower() for folder in way for file in split_lists.usual_files(folder)}
    if lists := [name for at, name in others if f"{at}/{name}".lower() in usual]:
        raise InDoubt(f"{listing.some(lists)} may say which images are for training")
    # In another folder, a table may label images with no classes.
    beside = [n for at, n in others if at in way or not (has_classes or n.endswith(".txt"))]
    if beside and wants_labels:
        raise InDoubt(f"{listing.some(beside)} may hold its labels")
    if len(others) >= tree.images:
        raise InDoubt("at most half of its files are images")
    return True


def _as_objects(source: FileSource, tree: Tree, root: str, origin: str) -> ObjectSource:
    keys, versions, sizes = Paths(), Paths(), array("q")
    objects_in = lru_cache(1)(tree.objects_in)  # a folder's images come together
    for path in source.paths:
        folder, _, name = path.rpartition("/")
        version, size = objects_in(folder)[name]
        keys.add(f"{folder.removeprefix(root)}/", name)
        versions.add("", version)
        sizes.append(size)
    return ObjectSource(
        prefix=tree.as_urls(root),
        keys=keys.settled(),
        versions=versions.settled(),
        sizes=np.array(sizes),
        labels=source.labels,
        classes=source.classes,
        origin=origin,
        found=replace(source.found, details={}),
    )
