"""Images in class folders, numbered in the order of their names, or in one flat folder."""

import os
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.data.compact import Paths
from feedbench.data.files import listing
from feedbench.data.files.listing import FEW_IMAGES, Listing, some
from feedbench.data.folders import image_layout, label_tables, not_classes
from feedbench.data.found import NO_HINTS, Found, Hints
from feedbench.data.source import ImageSource
from feedbench.errors import FeedbenchError
from feedbench.units import plural

CLASS_FOLDERS, FLAT = "class-folders", "image-folder"


def read(path: Path, hints: Hints = NO_HINTS) -> ImageSource:
    if not path.is_dir():
        raise FeedbenchError(f"{path} is not a folder. Name the folder that holds the images.")
    return read_listed(listing.of(path), hints)


def read_listed(top: Listing, hints: Hints = NO_HINTS) -> ImageSource:
    """For a caller that has already listed the folder."""
    if hints.sample_key or (hints.label_key or "none").lower() != "none":
        raise FeedbenchError(
            f"The images in {top.path} take their labels from their folders, and have no keys. "
            "Leave out --sample-key and --label-key, or name another format with --format."
        )
    way, notes = image_layout.way_down(top, are_classes=hints.format == CLASS_FOLDERS)
    walk, sizes = _Walk(root := way[-1]), {}
    if not (hints.format == FLAT and root.images):
        sizes = {name: walk.add_folder(root.path / name) for name in root.folders}
    classes = {name: size for name, size in sizes.items() if size}
    if _is_flat(root, classes, hints):
        walk, classes = _Walk(root), {}
        walk.add_images(root)
        if root.folders:
            notes.append(f"Passed over the folders among the images: {some(root.folders)}.")
    elif not classes:
        layout = (
            "CLASS/IMAGE.jpg" if hints.format == CLASS_FOLDERS else "IMAGE.jpg or CLASS/IMAGE.jpg"
        )
        raise FeedbenchError(
            f"No images in class folders under {root.path}. Expected a folder laid out as {layout}."
        )
    else:
        notes += _outside_the_classes(root, [name for name in sizes if name not in classes])
    if hints.format is None:
        not_classes.require_none(root.path, walk.paths, classes, walk.other_files)
        if not hints.label_key:
            label_tables.require_none(way, walk.paths, classes, hints)
    if hints.format == FLAT or hints.label_key:
        classes = {}
    labels = np.repeat(np.arange(len(classes), dtype=np.int64), list(classes.values()) or 0)
    return ImageSource(
        paths=walk.paths.settled(),
        labels=labels if classes else np.zeros(len(walk.paths), np.int64),
        classes=len(classes) or None,
        origin=str(top.path),
        found=Found(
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


def _outside_the_classes(root: Listing, empty: list[str]) -> list[str]:
    notes = []
    if count := len(root.images):
        names = some(list(islice(root.images, 3)), count)
        notes.append(f"Passed over {plural(count, 'image')} outside the class folders: {names}.")
    if empty:
        notes.append(f"A folder with no images is not a class: {some(empty)}.")
    return notes


@dataclass
class _Walk:
    root: Listing
    paths: Paths = field(default_factory=Paths)
    other_files: int = 0
    _examples: list[str] = field(default_factory=list)
    _loops: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._pass_over(self.root)

    def add_folder(self, folder: Path) -> int:
        """How many images it has, at any depth."""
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
