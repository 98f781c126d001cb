"""Lists what a folder holds by name alone, in an order that is the same everywhere."""

import heapq
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path, PosixPath

from feedbench.errors import FeedbenchError, first_few

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".ppm", ".pgm", ".pbm", ".pnm"),
)
AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus")
FEW_IMAGES = 8  # so many may be previews of the data, and not the data
LITTER = frozenset(("__macosx", "__pycache__", "@eadir", "lost+found", "thumbs.db", "desktop.ini"))
_TRAINING = re.compile(r"(.*[-_. ])?train(ing)?([-_. ]?(set|data|images|\d+))?", re.IGNORECASE)
_HELD_OUT = re.compile(
    r"(.*[-_. ])?(val|valid|validation|dev|eval|test|testing|pred)([-_. ]?(set|data|images|\d+))?",
    re.IGNORECASE,
)
_RUN = 100_000
_PEEK_IN_A_FOLDER, _PEEK_FOLDERS = 200, 40


class SortedNames:
    """Gives back names in order. Sorted runs are kept as one string each, to save memory."""

    def __init__(self) -> None:
        self._runs: list[str] = []
        self._latest: list[str] = []

    def add(self, name: str) -> None:
        self._latest.append(name)
        if len(self._latest) == _RUN:
            self._runs.append("/".join(sorted(self._latest)))
            self._latest.clear()

    def __len__(self) -> int:
        return len(self._runs) * _RUN + len(self._latest)

    def __iter__(self) -> Iterator[str]:
        runs = ((name[0] for name in re.finditer("[^/]+", run)) for run in self._runs)
        return iter(heapq.merge(sorted(self._latest), *runs))


class _StoredFolder(PosixPath):
    entries: Callable[[Path], Iterable[tuple[str, bool]]]


def stored_folder(url: str, entries: Callable[[Path], Iterable[tuple[str, bool]]]) -> Path:
    """Returns a path for a URL. `entries` lists each folder, and tells which names are folders."""
    # The paths that are made from one keep only its class.
    path: Path = type("Folder", (_StoredFolder,), {"entries": staticmethod(entries)})("/", url)
    return path


@dataclass
class Listing:
    path: Path
    folders: list[str] = field(default_factory=list)
    images: SortedNames = field(default_factory=SortedNames)
    others: SortedNames = field(default_factory=SortedNames)
    clips: SortedNames = field(default_factory=SortedNames)
    pipes: list[str] = field(default_factory=list)  # and devices, if they are named as images

    def samples(self, kind: str) -> SortedNames:
        return self.clips if kind == "clips" else self.images


def of(folder: Path) -> Listing:
    """Lists a folder, without its hidden files and what operating systems leave in it."""
    listed = Listing(folder)
    try:
        for name, is_folder, entry in _entries(folder):
            if is_folder:
                listed.folders.append(name)
            elif (lower := name.lower()).endswith(IMAGE_SUFFIXES):
                listed.images.add(name)
                if entry and not (entry.is_symlink() or entry.is_file()):
                    listed.pipes.append(name)
            elif lower.endswith(AUDIO_SUFFIXES):
                listed.clips.add(name)
            else:
                listed.others.add(name)
    except OSError as error:
        raise unlistable(folder, error) from error
    listed.folders.sort()
    return listed


def names_in(folder: Path) -> dict[str, bool]:
    """Returns whether each name in a folder is a folder's, or nothing if it cannot be listed."""
    try:
        return {name: is_folder for name, is_folder, _ in _entries(folder)}
    except OSError:
        return {}


def unlistable(folder: Path, error: OSError) -> FeedbenchError:
    return FeedbenchError(f"Cannot list {folder}: {error.strerror}. Check its permissions.")


def peek(top: Path, **patterns: re.Pattern[str]) -> Counter[str]:
    """Counts some of the images and clips under a folder, and the names with each pattern."""
    seen: Counter[str] = Counter()
    waiting, visited = [top], {os.path.realpath(top.parent)}
    while waiting and len(visited) < _PEEK_FOLDERS and seen["images"] <= FEW_IMAGES:
        if (real := os.path.realpath(folder := waiting.pop())) in visited:
            continue
        visited.add(real)
        try:
            entries = sorted(each[:2] for each in islice(_entries(folder), _PEEK_IN_A_FOLDER))
        except OSError:
            continue  # the reader names it, if it is part of the data
        waiting += (folder / name for name, is_folder in reversed(entries) if is_folder)
        for name in (name.lower() for name, is_folder in entries if not is_folder):
            for kind, suffixes in (("images", IMAGE_SUFFIXES), ("clips", AUDIO_SUFFIXES)):
                seen[kind] += name.endswith(suffixes)
                seen[f"loose {kind}"] += folder is top and name.endswith(suffixes)
            for key, pattern in patterns.items():
                seen[key] += bool(pattern.search(name))
    return seen


def training_among(folders: Iterable[str]) -> list[str]:
    """Returns the folders that are named as training splits. A plain train/ beats the others."""
    training = [name for name in folders if is_training(name)]
    return [name for name in training if name.lower() == "train"] or training


def has_class_folders(folder: Path) -> bool:
    """Returns whether several of a folder's folders have images, and more than a few in all."""
    names = [name for name in of(folder).folders[:_PEEK_FOLDERS] if not is_split(name)]
    counts = [*filter(None, (peek(folder / name)["images"] for name in names))]
    return len(counts) > 1 and sum(counts) > FEW_IMAGES


def are_mostly_clips(images: int, clips: int) -> bool:
    """Returns whether the clips are the data. Many images may each have a clip beside them."""
    return clips > images * (2 if images > FEW_IMAGES else 1)


def names_an_image(text: bytes) -> bool:
    return any(suffix.encode() in text.lower() for suffix in IMAGE_SUFFIXES)


def is_training(name: str) -> bool:
    return bool(_TRAINING.fullmatch(name))


def is_split(name: str) -> bool:
    return is_training(name) or bool(_HELD_OUT.fullmatch(name))


def some(names: Sequence[str], count: int | None = None) -> str:
    return first_few(names, 3, count)


def _entries(folder: Path) -> Iterator[tuple[str, bool, os.DirEntry[str] | None]]:
    if isinstance(folder, _StoredFolder):
        yield from ((name, is_folder, None) for name, is_folder in folder.entries(folder))
        return
    with os.scandir(folder) as entries:
        for entry in entries:
            if (name := entry.name)[0] == "." or name.lower() in LITTER:
                continue
            try:
                # Following a million links to images would cost a stat for each.
                linked_image = entry.is_symlink() and name.lower().endswith(IMAGE_SUFFIXES)
                is_folder = not linked_image and entry.is_dir()
            except OSError:  # a link that leads to itself
                is_folder = False
            yield name, is_folder, entry
