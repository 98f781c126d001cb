"""Reads data in object storage where it is, or says how large a copy of it would be."""

from dataclasses import replace
from pathlib import Path

from feedbench.data import registry
from feedbench.data.files import listing
from feedbench.data.found import Hints
from feedbench.data.gathering import object_images, shards
from feedbench.data.gathering.object_images import InDoubt
from feedbench.data.gathering.shards import is_image, may_be_data
from feedbench.data.readers.image_folder import CLASS_FOLDERS, FLAT
from feedbench.data.recognition import doubtful_labels
from feedbench.data.source import Data
from feedbench.data.storage import objects
from feedbench.data.storage.file import File
from feedbench.data.storage.objects import Prefix
from feedbench.data.storage.remote import RemoteFile, needs_download

_IN_PLACE, _DEEPEST = ("parquet", "webdataset"), 6
_ONLY = "only Parquet, plain WebDataset tars and images under a prefix are"


def read(named: list[File] | Prefix, origin: str, hints: Hints) -> Data:
    way, notes = _way_down(named) if isinstance(named, Prefix) else ([], [])
    files, source = way[-1].files if isinstance(named, Prefix) else named, None
    are_images = hints.format in (CLASS_FOLDERS, FLAT)
    chosen = None if are_images else shards.among(files, origin, hints)
    why = f"it is {chosen.format}, and {_ONLY}" if chosen else _ONLY
    if not all(isinstance(file, RemoteFile) and file.version for file in files):
        why = "its server sends no ETag or Last-Modified, so a change would go unseen"
    elif chosen and chosen.format in _IN_PLACE:
        source = chosen.read(origin, hints)
        if not hints.label_key:
            doubtful_labels.require_plausible(source, Path(chosen.files[0].name))
        if way and way[-1].folders:
            notes.append(f"Passed over {listing.some([f'{n}/' for n in way[-1].folders])}.")
    elif way and (are_images or not hints.format):
        try:
            source, notes = object_images.read(way[0], origin, hints), []
        except InDoubt as doubt:
            settled = "" if are_images else f", or give --format {CLASS_FOLDERS} or {FLAT}"
            why = f"{doubt} (name the folder that holds only the samples{settled})"
    if source is None:
        if way and way[-1].folders and why == _ONLY:
            why += f" (for shards in its folders, name one, or a pattern such as {origin}/**)"
        every = objects.walk(named) if isinstance(named, Prefix) else named
        raise needs_download(origin, every, why)
    return replace(source, found=source.found.noting(notes))


def _way_down(top: Prefix) -> tuple[list[Prefix], list[str]]:
    """Returns the prefixes from `top` down through train/ and wrappers to any shards, and notes."""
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
    if images > listing.FEW_IMAGES or any(map(containers.search, names)):
        return None
    if len(only := listing.training_among(prefix.folders) or prefix.folders) != 1:
        return None
    inner = objects.under(f"{prefix.url}/{only[0]}")
    return inner if sum(map(is_image, inner.files)) <= 1 else None  # or it may be a class
