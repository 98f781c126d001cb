"""Finds the files that a table lists."""

# ruff: noqa: PTH110, PTH112, PTH118

import os.path
import re
import unicodedata
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import chain
from pathlib import Path

from feedbench.data.files import choosing, listing, masks
from feedbench.errors import FeedbenchError

SUFFIXES = listing.IMAGE_SUFFIXES + listing.AUDIO_SUFFIXES
_NUMBER = re.compile(r"0*(\d+)(\.0)?")
_MOST_SEARCHES, _DEEPEST = 100, 4
_OF_TABLES = choosing.LABEL_WORDS | {"meta", "metadata", "annotations", "csv", "lists", "splits"}


class FileFinder:
    """Finds the files that a manifest names, though it was written on another machine.

    It works on strings and looks at few files, since a manifest can have a million rows.
    """

    def __init__(self, folder: Path, what: str) -> None:
        self._what = what  # "clips" or "images"
        self._base = os.path.join(folder.absolute(), "")
        self._moved_from: str | None = None
        self._searches = 0
        self.notes: list[str] = []
        self._folder = lru_cache(maxsize=4096)(self._existing_folder)

    def locate(self, listed: str) -> tuple[str, str]:
        """Returns a file's folder, ending in a slash, and its name. An absent one keeps both."""
        if "\\" in listed and not os.path.exists(os.path.join(self._base, listed)):
            listed = listed.replace("\\", "/")
        folder, slash, name = listed.rpartition("/")
        folder += slash
        prefix = self._folder(folder) or self._moved(folder, name) or self._joined(folder)
        return prefix, name if name.isascii() else _as_stored(prefix, name)

    def finds(self, listed: str) -> bool:
        return os.path.exists("".join(self.locate(listed)))

    def _joined(self, folder: str) -> str:
        return os.path.join(self._base, folder.removeprefix("./"))

    def _existing_folder(self, folder: str) -> str | None:
        prefix = "/"
        for name in filter(None, self._joined(folder).split("/")):
            prefix += (name if name.isascii() else _as_stored(prefix, name)) + "/"
        return prefix if os.path.isdir(prefix) else None

    def _moved(self, folder: str, name: str) -> str | None:
        """Returns where a listed folder is now, if the set was moved."""
        # One old root stands for the manifest's folder, so two files never become the same.
        if self._moved_from is None and self._searches < _MOST_SEARCHES:
            self._searches += 1
            for end in (at + 1 for at, character in enumerate(folder) if character == "/"):
                prefix = self._folder(folder[end:])
                if prefix and os.path.exists(prefix + _as_stored(prefix, name)):
                    self._moved_from = old = folder[:end]
                    self.notes = [
                        f"The {self._what} listed under {old} were found under {self._base}."
                    ]
                    break
        if self._moved_from is None or not folder.startswith(self._moved_from):
            return None
        return self._folder(folder.removeprefix(self._moved_from))


class FileSearch:
    """Finds the images or clips that a table lists, even without their folders or suffixes.

    Iterating over it yields every file that the table could mean.
    """

    def __init__(self, root: Path, table: Path) -> None:
        self._root, self._table = root.absolute(), table
        self._finders = [FileFinder(each, "files") for each in dict.fromkeys((table.parent, root))]
        own = choosing.split_of(table.name) or choosing.split_of(table.absolute().parent.name)
        self._splits = (own, "train")

    @property
    def notes(self) -> list[str]:
        return [note for each in self._finders for note in each.notes]

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._by_stem.values())

    def locate(self, listed: str) -> str:
        """Returns the path of a listed file, or nothing if it is missing."""
        has_suffix = listed.lower().endswith(SUFFIXES)
        for each in self._finders if has_suffix else ():
            if os.path.lexists(path := "".join(each.locate(listed))):
                return path
        ending = "/" + without_suffix(listed).removeprefix("./").lstrip("/")
        alike = self._by_stem.get(stem(listed), [])
        if has_suffix:
            alike = [path for path in alike if path.lower().endswith(listed[-4:].lower())]
        found = [path for path in alike if without_suffix(path).endswith(ending)]
        if len(found := found or alike * bool(_NUMBER.fullmatch(listed))) > 1:
            raise FeedbenchError(
                f"{self._table} lists '{listed}', which could be {found[0]} or {found[1]}. "
                "Give the files' paths in it, or move it into their folder."
            )
        return found[0] if found else ""

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        paths: dict[str, list[str]] = {}
        for path in self._under(self._root, _DEEPEST):
            paths.setdefault(stem(path), []).append(path)
        return paths

    def _under(self, folder: Path, depth: int) -> Iterator[str]:
        listed = listing.of(folder)
        yield from (f"{folder}/{name}" for name in chain(listed.images, listed.clips))
        # Masks and other splits have files of the same names, which must never stand in.
        splits = {name: choosing.split_of(name) for name in listed.folders if depth}
        wanted = next((each for each in self._splits if each and each in splits.values()), None)
        passed = masks.folders_in(listed)
        for name, split in splits.items():
            inner = folder / name
            is_closed = folder.resolve().is_relative_to(inner.resolve())
            is_closed = is_closed or name in passed or not os.access(inner, os.R_OK)
            if not is_closed and (not wanted or split in (wanted, None)):
                yield from self._under(inner, depth - 1)


def root_of(table: Path) -> Path:
    """Returns the folder under which a table's files are, which is above one such as meta/."""
    folder = table.absolute().parent
    is_aside = _OF_TABLES.intersection(choosing.words(folder.name)) and not any(
        map(listing.peek(folder).get, ("images", "clips"))
    )
    return folder.parent if is_aside else folder


def without_suffix(path: str) -> str:
    path = unicodedata.normalize("NFC", path.replace("\\", "/"))
    return path.rpartition(".")[0] if path.lower().endswith(SUFFIXES) else path


def stem(path: str) -> str:
    """Returns a file's bare name, with a number as plain as a spreadsheet may have left it."""
    name = without_suffix(path).rpartition("/")[2]
    return number[1] if (number := _NUMBER.fullmatch(name)) else name


def _as_stored(prefix: str, name: str) -> str:
    """Returns the Unicode form in which a name is on the disk."""
    # macOS stores an accent apart from its letter, and most programs write the two as one.
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((form for form in forms if os.path.lexists(prefix + form)), name)
