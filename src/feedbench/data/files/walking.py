"""Finds where the images or clips of a folder start, and gathers their paths."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from feedbench.data.compact import Paths
from feedbench.data.files import listing, masks
from feedbench.data.files.choosing import words
from feedbench.data.files.listing import FEW_IMAGES, Listing, some
from feedbench.errors import FeedbenchError
from feedbench.units import plural

_NOT_CLASSES = (
    *("images", "image", "imgs", "img", "photos", "data", "jpg", "png", "jpegimages", "obj"),
    *("audio", "clips", "wav", "wavs", "recordings"),
)
_DEEPEST, _FOLDERS_SEEN = 6, 8


class Walk:
    """Gathers the paths of the images or clips under a folder, and what was passed over.

    It starts at `root`, which may be train/ or the inside of a wrapper. `kind` is "images" or
    "clips", and `are_classes` settles folders that are named like splits or masks.
    """

    def __init__(self, top: Listing, kind: str, *, are_classes: bool, keeps_masks: bool) -> None:
        self.kind, self._are_classes, self._keeps_masks = kind, are_classes, keeps_masks
        self.way = [top]  # down to the root
        self.mask_folders: list[Path] = []
        for _ in range(_DEEPEST):
            root = self.way[-1]
            passed = [] if are_classes or keeps_masks else masks.folders_in(root)
            self.mask_folders += (root.path / name for name in passed)
            self.folders = [name for name in root.folders if name not in passed]
            if len(self.way) == _DEEPEST or (inner := self._inner(root)) is None:
                break
            self.way.append(inner)
        self.root = self.way[-1]
        self.restart()

    def restart(self) -> None:
        self.paths, self.other_files = Paths(), 0
        self.masks = list(self.mask_folders)  # single masks join them, a few from each folder
        self._examples: list[str] = []
        self._loops: list[str] = []
        self._pass_over(self.root)

    def add_folder(self, folder: Path) -> int:
        """Adds a folder's samples at any depth, and returns how many there were."""
        before = len(self.paths)
        waiting: list[tuple[Path, tuple[str, ...]]] = [(folder, (_real(self.root.path),))]
        while waiting:
            folder, above = waiting.pop()
            real = _real(folder)
            if any(each.startswith(real) for each in above):
                self._loops.append(str(folder.relative_to(self.root.path)))
                continue
            self.add_files(listed := listing.of(folder))
            self._pass_over(listed)
            passed = [] if self._keeps_masks else masks.folders_in(listed)
            self.masks += (folder / name for name in passed)
            inner = (name for name in reversed(listed.folders) if name not in passed)
            waiting += ((folder / name, (*above, real)) for name in inner)
        return len(self.paths) - before

    def add_files(self, listed: Listing) -> None:
        if listed.pipes:
            raise FeedbenchError(
                f"{listed.path / listed.pipes[0]} is a pipe or a device, not an image. "
                "Move it out of the folder."
            )
        prefix, above = f"{listed.path.absolute()}/", str(listed.path.relative_to(self.root.path))
        passed = set() if self._keeps_masks else masks.files_in(listed, above)
        self.masks += (listed.path / name for name in sorted(passed)[:4])
        for name in listed.samples(self.kind):
            if name not in passed:
                self.paths.add(prefix, name)

    def route(self) -> list[str]:
        """Returns a note on the way down to the root, if it is not the folder that was named."""
        top, beside = self.way[0].path, list[str]()
        for folder, inner in zip(self.way, self.way[1:], strict=False):
            above = folder.path.relative_to(top)
            beside += (f"{above / name}/" for name in folder.folders if name != inner.path.name)
            beside += (str(above / name) for name in folder.samples(self.kind))
        passed = f", and passed over {some(beside)}" if beside else ""
        return [f"Read {self.root.path.relative_to(top)}/{passed}."] if self.way[1:] else []

    def notes(self) -> list[str]:
        notes = []
        if count := self.other_files:
            names = f": {some(self._examples, count)}" if self._examples else ""
            suffix = f"{self.kind[:-1]}'s suffix"
            notes.append(f"Passed over {plural(count, 'file')} with no {suffix}{names}.")
        if self._loops:
            notes.append(f"Passed over links that lead back up: {some(self._loops)}.")
        return notes

    def _pass_over(self, listed: Listing) -> None:
        self.other_files += len(listed.others) + len(listed.clips) + len(listed.images)
        self.other_files -= len(listed.samples(self.kind))
        if len(self._examples) < 3:
            folder = listed.path.relative_to(self.root.path)
            self._examples += (str(folder / name) for name in islice(listed.others, 3))

    def _inner(self, folder: Listing) -> Listing | None:
        """Returns the folder to go down into, or None if the samples or classes start here."""
        if (loose := len(folder.samples(self.kind))) > FEW_IMAGES:
            return None
        filled = list(islice(self._filled(folder.path, self.folders), _FOLDERS_SEEN))
        only = folder.path / filled[0] if len(filled) == 1 else None
        if only and not folder.path.resolve().is_relative_to(only.resolve()):
            if (seen := listing.peek(only))[self.kind] <= loose:
                return None
            if _is_no_class(only.name):
                return listing.of(only)
            if seen[f"loose {self.kind}"] > FEW_IMAGES:
                return None
            inner = listing.of(only)
            is_wrapper = not inner.samples(self.kind) or any(map(_is_no_class, inner.folders))
            return inner if is_wrapper or self._has_classes(inner) else None
        training = listing.training_among(self.folders)
        first = [name for name in filled if _starts_a_split(name, filled)]
        are_sets = first and not (training or self._are_classes) and len(filled) < _FOLDERS_SEEN
        training = first if are_sets else training
        if are_sets or (filled and all(map(listing.is_split, filled))):
            if len(training := [name for name in training if name in filled]) == 1:
                return listing.of(folder.path / training[0])
            if self._are_classes:
                return None
            raise FeedbenchError(
                f"{folder.path} holds several sets of {self.kind} ({some(filled)}). Name one of "
                "them, or give --format class-folders if they are classes."
            )
        if len(training) != 1:
            return None
        # A train is also a thing to photograph, so the name alone does not make it a split.
        inner = listing.of(folder.path / training[0])
        held_out = len(filled) < _FOLDERS_SEEN and sum(map(listing.is_split, filled)) > 1
        return inner if self._has_classes(inner) or held_out else None

    def _has_classes(self, folder: Listing) -> bool:
        is_bare = len(folder.samples(self.kind)) <= FEW_IMAGES
        return is_bare and len(list(islice(self._filled(folder.path, folder.folders), 2))) == 2

    def _filled(self, folder: Path, names: list[str]) -> Iterator[str]:
        return (name for name in names if listing.peek(folder / name)[self.kind])


def _starts_a_split(name: str, folders: list[str]) -> bool:
    """Returns True for train_v2/ beside test_v2/, but not for train_station/ beside test_tube/."""
    own, held_out = words(name), (["test"], ["validation"])
    others = [each[1:] for each in map(words, folders) if each[:1] in held_out]
    is_paired = own[1:] in others or [] in others or (others and _is_no_class(name))
    return own[:1] == ["train"] and bool(is_paired)


def _is_no_class(name: str) -> bool:
    rest = [word for word in words(name) if word not in masks.SPLITS]  # as in train_audio
    return listing.is_split(name) or name.lower() in _NOT_CLASSES or rest in (["audio"], ["wav"])


def _real(folder: Path) -> str:
    return os.path.realpath(folder).rstrip("/") + "/"
