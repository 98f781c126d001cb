"""Checks that images under a prefix are read as the same folder on a disk would be.

The disk's reader has many rules for splits, wrappers and masks. They are not repeated here: that
reader is given a sketch of the prefix, in which some of the objects are empty files.
"""

import tempfile
from collections.abc import Sequence
from itertools import groupby
from pathlib import Path

from feedbench.data.files import choosing, listing, masks
from feedbench.data.found import Hints
from feedbench.data.gathering.shards import is_image, may_be_data
from feedbench.data.readers import image_folder
from feedbench.data.storage.file import File
from feedbench.data.storage.objects import Prefix
from feedbench.errors import FeedbenchError

_FILES, _FOLDERS_IN_A_CLASS = 2000, 8


class InDoubt(Exception):
    """Is raised with the cause, for images that only a copy of the files could settle."""


class Sketch:
    """Holds the first few names in each folder. `way` leads down to where the images start."""

    def __init__(self, way: Sequence[Prefix], hints: Hints) -> None:
        self._way, self._hints, self._has_masks = way, hints, False
        self._most = max(2 * listing.FEW_IMAGES, _FILES // max(1, len(way[-1].folders)))
        self._images: list[str] = []  # that are read
        self._others = [file.location for each in way for file in each.files[: self._most]]
        self._unlisted = {f"{each.url}/{name}" for each in way for name in each.folders}
        self._unlisted -= {each.url for each in way}

    def add(self, name: str, files: Sequence[File]) -> None:
        """Adds the files of one class folder, or those of the flat folder, whose name is ""."""
        root = self._way[-1].url
        self._unlisted.discard(f"{root}/{name}")
        folders = groupby(files, lambda file: file.location.rpartition("/")[0])
        for number, (folder, own) in enumerate(folders):
            listed = listing.Listing(Path())
            for at, file in enumerate(own):
                if is_image(file):
                    listed.images.add(file.name)
                if number < _FOLDERS_IN_A_CLASS and at < self._most:
                    (self._images if is_image(file) else self._others).append(file.location)
            self._has_masks |= bool(masks.files_in(listed, folder.removeprefix(root)))

    def require_agreement(self, classes: tuple[str, ...]) -> None:
        """Raises InDoubt unless a disk would give the images that were added, in these classes."""
        way, hints = self._way, self._hints
        beside = [file.name for each in way for file in each.files if may_be_data(file)]
        beside += [f"{n}/" for each in way for n in each.folders if choosing.is_named_as_labels(n)]
        if beside and not (hints.format or hints.label_key):
            raise InDoubt(f"{listing.some(beside)} may hold its labels")
        if self._has_masks and hints.format != image_folder.FLAT:
            raise InDoubt("it has masks among its images")
        with tempfile.TemporaryDirectory() as scratch:
            if not self._agrees(Path(scratch), classes):
                raise InDoubt("its folders may be splits, parts or masks, and not its classes")

    def _agrees(self, top: Path, classes: tuple[str, ...]) -> bool:
        def on_disk(url: str) -> Path:
            return top / url.removeprefix(f"{self._way[0].url}/")

        unseen = (f"{folder}/any.jpg" for folder in self._unlisted)
        try:
            for path in map(on_disk, [*self._images, *self._others, *unseen]):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
            read = image_folder.read(top, self._hints)
        except (OSError, FeedbenchError):
            return False
        paths = [str(on_disk(url)) for url in self._images]
        return ([*read.paths], read.found.class_names) == (paths, classes)
