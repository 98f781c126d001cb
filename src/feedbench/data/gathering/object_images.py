"""Reads images under a prefix where they are, in class folders or in one flat folder."""

from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from feedbench.data import limits, registry, states
from feedbench.data.compact import Paths, some_paths
from feedbench.data.encoded import EncodedSource
from feedbench.data.files import listing
from feedbench.data.found import Hints, Metadata
from feedbench.data.gathering.shards import is_image, may_be_data
from feedbench.data.gathering.sketch import InDoubt, Sketch
from feedbench.data.readers.image_folder import CLASS_FOLDERS, FLAT
from feedbench.data.source import Array
from feedbench.data.storage import in_flight, objects
from feedbench.data.storage.objects import Prefix
from feedbench.data.storage.remote import NotInPlace, RemoteFile
from feedbench.units import plural


class _Object(NamedTuple):
    file: RemoteFile

    def __str__(self) -> str:
        return self.file.location

    def read(self) -> bytes:
        return self.file.read(0, self.file.size)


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

    def sample(self, row: int) -> _Object:
        url = self.prefix + self.keys[row]
        return _Object(RemoteFile(url, int(self.sizes[row]), self.versions[row]))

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


def read(way: Sequence[Prefix], origin: str, hints: Hints) -> ObjectSource | None:
    """Returns the images under the last prefix of `way`, or None if it has none."""
    root, keys, versions, sizes = way[-1], Paths(), Paths(), array("q")
    counts, others = dict[str, int](), 0
    loose = sum(map(is_image, root.files))
    are_previews = root.folders and loose <= listing.FEW_IMAGES and hints.format != FLAT
    is_flat = loose and hints.format != CLASS_FOLDERS and not are_previews
    containers, sketch = registry.container_names(), Sketch(way, hints)
    for name, files in [("", root.files)] if is_flat else _folders(root):
        names = (file.name.lower() for file in files if may_be_data(file))
        if not hints.format and any(map(containers.search, names)):
            return None  # any images may only illustrate those
        sketch.add(name, files)
        for file in filter(is_image, files):
            folder, _, last = file.location.removeprefix(root.url).rpartition("/")
            keys.add(f"{folder}/", last)
            versions.add("", file.version)
            sizes.append(file.size)
            counts[name] = counts.get(name, 0) + 1
        others += len(files) - counts.get(name, 0)
        if len(keys) > limits.OBJECTS:
            raise NotInPlace(
                f"{origin} has over {limits.OBJECTS:,} images, the limit for separate objects. "
                "Name a part of it, or pack them into shards."
            )
    if not keys:
        return None
    if hints.sample_key or (hints.label_key or "none").lower() != "none":
        raise InDoubt("its images take their labels from their folders, and have no keys")
    if not (hints.format or is_flat) and others > len(keys):
        raise InDoubt("most of its files are no images")
    if is_flat and root.folders and (not hints.format or loose <= listing.FEW_IMAGES):
        raise InDoubt("it has images both in folders and outside them")
    passed = {"file": others, "folder": len(root.folders)} if is_flat else {"file": others + loose}
    notes = [f"Passed over {plural(count, noun)}." for noun, count in passed.items() if count]
    classes = {} if is_flat or hints.format == FLAT or hints.label_key else counts
    sketch.require_agreement(tuple(classes))
    each = [*classes.values()] or [len(keys)]
    return ObjectSource(
        prefix=root.url,
        keys=keys.settled(),
        versions=versions.settled(),
        sizes=np.array(sizes),
        labels=np.repeat(np.arange(len(each), dtype=np.int64), each),
        classes=len(classes) or None,
        origin=origin,
        found=Metadata(CLASS_FOLDERS if classes else FLAT, tuple(classes), notes=tuple(notes)),
    )


def _folders(root: Prefix) -> Iterator[tuple[str, list[RemoteFile]]]:
    def listed(name: str) -> tuple[str, list[RemoteFile]]:
        return name, list(objects.walk(objects.under(f"{root.url}/{name}")))

    with in_flight.Pool() as pool:
        for at in range(0, len(root.folders), in_flight.IN_FLIGHT):  # so that few wait in memory
            yield from pool.map(listed, root.folders[at : at + in_flight.IN_FLIGHT])
