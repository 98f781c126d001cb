"""Reads images in class folders, numbered in the order of their names, or in one flat folder."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.data import image_checks
from feedbench.data.compact import Paths
from feedbench.data.encoded import FileSource
from feedbench.data.files import listing
from feedbench.data.files.listing import FEW_IMAGES, Listing, some
from feedbench.data.found import NO_HINTS, Hints, Metadata
from feedbench.data.registry import Format, Precedence
from feedbench.errors import FeedbenchError
from feedbench.units import plural

_NOT_CLASSES = ("images", "image", "imgs", "img", "photos", "data", "jpg", "png", "jpegimages")
_DEEPEST, _FOLDERS_SEEN = 6, 8
CLASS_FOLDERS, FLAT = "class-folders", "image-folder"


def read(path: Path, hints: Hints = NO_HINTS) -> FileSource:
    if not path.is_dir():
        raise FeedbenchError(f"{path} is not a folder. Name the folder that holds the images.")
    return read_listed(listing.of(path), hints)


def read_listed(top: Listing, hints: Hints = NO_HINTS) -> FileSource:
    """Reads the images in a folder that the caller has already listed."""
    if hints.sample_key or (hints.label_key or "none").lower() != "none":
        raise FeedbenchError(
            f"The images in {top.path} take their labels from their folders, and have no keys. "
            "Leave out --sample-key and --label-key, or name another format with --format."
        )
    way, notes = _descend(top, are_classes=hints.format == CLASS_FOLDERS)
    walk, sizes = _ImageWalk(root := way[-1]), {}
    if not (hints.format == FLAT and root.images):
        sizes = {name: walk.add_folder(root.path / name) for name in root.folders}
    classes = {name: size for name, size in sizes.items() if size}
    if _is_flat(root, classes, hints):
        walk, classes = _ImageWalk(root), {}
        walk.add_images(root)
        if root.folders:
            notes.append(f"Passed over the folders among the images: {some(root.folders)}.")
    elif not classes:
        layout = f"{'' if hints.format == CLASS_FOLDERS else 'IMAGE.jpg or '}CLASS/IMAGE.jpg"
        raise FeedbenchError(
            f"No images in class folders under {root.path}. Expected a folder laid out as {layout}."
        )
    else:
        if loose := len(root.images):
            shown = some(list(islice(root.images, 3)), loose)
            notes += [f"Passed over {plural(loose, 'image')} outside the class folders: {shown}."]
        if empty := [name for name in sizes if name not in classes]:
            notes.append(f"A folder with no images is not a class: {some(empty)}.")
    if hints.format is None:
        image_checks.require_classes(root.path, walk.paths, classes, walk.other_files)
        if not hints.label_key:
            image_checks.require_no_label_file(way, walk.paths, classes, hints)
    if hints.format == FLAT or hints.label_key:
        classes = {}
    counts = list(classes.values()) or [len(walk.paths)]
    return FileSource(
        paths=walk.paths.settled(),
        labels=np.repeat(np.arange(len(counts), dtype=np.int64), counts),
        classes=len(classes) or None,
        origin=str(top.path),
        found=Metadata(
            format=CLASS_FOLDERS if classes else FLAT,
            class_names=tuple(classes),
            notes=(*notes, *walk.notes()),
            details={} if root is top else {"folder": str(root.path)},
        ),
    )


def _is_flat(root: Listing, classes: dict[str, int], hints: Hints) -> bool:
    loose, nested = len(root.images), sum(classes.values())
    if hints.format == CLASS_FOLDERS or not loose:
        return False
    if len(classes) <= 1 and loose > nested:
        return True
    if loose <= FEW_IMAGES and loose < nested:
        return False
    raise FeedbenchError(
        f"{root.path} holds {plural(loose, 'image')}, and {nested:,} more in folders "
        f"({some(list(classes))}). Give --format {CLASS_FOLDERS} to read those in the folders, "
        f"or --format {FLAT} to read those outside them."
    )


class _ImageWalk:
    """Gathers the paths of the images under a root, and what was passed over on the way."""

    def __init__(self, root: Listing) -> None:
        self.root, self.paths, self.other_files = root, Paths(), 0
        self._examples: list[str] = []
        self._loops: list[str] = []
        self._pass_over(root)

    def add_folder(self, folder: Path) -> int:
        """Adds a folder's images at any depth, and returns how many there were."""
        before = len(self.paths)
        waiting: list[tuple[Path, tuple[str, ...]]] = [(folder, (_real(self.root.path),))]
        while waiting:
            folder, above = waiting.pop()
            real = _real(folder)
            if any(each.startswith(real) for each in above):
                self._loops.append(str(folder.relative_to(self.root.path)))
                continue
            self.add_images(listed := listing.of(folder))
            self._pass_over(listed)
            waiting += ((folder / name, (*above, real)) for name in reversed(listed.folders))
        return len(self.paths) - before

    def add_images(self, listed: Listing) -> None:
        if listed.pipes:
            raise FeedbenchError(
                f"{listed.path / listed.pipes[0]} is a pipe or a device, not an image. "
                "Move it out of the folder."
            )
        prefix = f"{listed.path.absolute()}/"
        for name in listed.images:
            self.paths.add(prefix, name)

    def notes(self) -> list[str]:
        notes = []
        if count := self.other_files:
            names = f": {some(self._examples, count)}" if self._examples else ""
            notes.append(f"Passed over {plural(count, 'file')} with no image's suffix{names}.")
        if self._loops:
            notes.append(f"Passed over links that lead back up: {some(self._loops)}.")
        return notes

    def _pass_over(self, listed: Listing) -> None:
        self.other_files += len(listed.others) + listed.clips
        if len(self._examples) < 3:
            folder = listed.path.relative_to(self.root.path)
            self._examples += (str(folder / name) for name in islice(listed.others, 3))


def _real(folder: Path) -> str:
    return os.path.realpath(folder).rstrip("/") + "/"


def _descend(top: Listing, are_classes: bool) -> tuple[list[Listing], list[str]]:
    """Returns the folders from `top` down to where the images or classes start, and notes.

    That may be under train/, or inside a wrapper. `are_classes` settles names like those of splits.
    """
    way, root, beside = [top], top, list[str]()
    for _ in range(_DEEPEST):
        if (inner := _inner(root, are_classes)) is None:
            break
        above = root.path.relative_to(top.path)
        beside += (f"{above / name}/" for name in root.folders if name != inner.path.name)
        beside += (str(above / name) for name in root.images)
        way.append(root := inner)
    if root is top:
        return way, []
    passed = f", and passed over {some(beside)}" if beside else ""
    return way, [f"Read {root.path.relative_to(top.path)}/{passed}."]


def _inner(folder: Listing, are_classes: bool) -> Listing | None:
    """Returns the folder to go down into, or None if the images or classes start in this one."""
    if len(folder.images) > FEW_IMAGES:
        return None
    filled = list(islice(_with_images(folder), _FOLDERS_SEEN))
    only = folder.path / filled[0] if len(filled) == 1 else None
    if only and not folder.path.resolve().is_relative_to(only.resolve()):
        if (seen := listing.peek(only))["images"] <= len(folder.images):
            return None
        if listing.is_split(only.name) or only.name.lower() in _NOT_CLASSES:
            return listing.of(only)
        if seen["loose images"] > FEW_IMAGES:
            return None
        inner = listing.of(only)
        is_wrapper = _has_classes(inner) or (len(inner.folders) == 1 and not inner.images)
        return inner if is_wrapper else None
    training = [name for name in folder.folders if listing.is_training(name)]
    training = [name for name in training if name.lower() == "train"] or training
    if filled and all(map(listing.is_split, filled)):
        if len(training) == 1 and training[0] in filled:
            return listing.of(folder.path / training[0])
        if are_classes:
            return None
        raise FeedbenchError(
            f"{folder.path} holds several sets of images ({some(filled)}). Name one of them, "
            "or give --format class-folders if they are classes."
        )
    if len(training) != 1:
        return None
    # A train is also a thing to photograph, so the name alone does not make it a split.
    inner = listing.of(folder.path / training[0])
    held_out = len(filled) < _FOLDERS_SEEN and sum(map(listing.is_split, filled)) > 1
    return inner if _has_classes(inner) or held_out else None


def _has_classes(folder: Listing) -> bool:
    return len(folder.images) <= FEW_IMAGES and len(list(islice(_with_images(folder), 2))) == 2


def _with_images(folder: Listing) -> Iterator[str]:
    return (name for name in folder.folders if listing.peek(folder.path / name)["images"])


FORMAT = Format(read=read, precedence=Precedence.IMAGES)
