"""Finds the files that a table lists."""

# ruff: noqa: PTH110, PTH112, PTH118

import os.path
import unicodedata
from functools import lru_cache
from pathlib import Path

_MOST_SEARCHES = 100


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


def _as_stored(prefix: str, name: str) -> str:
    """Returns the Unicode form in which a name is on the disk."""
    # macOS stores an accent apart from its letter, and most programs write the two as one.
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((form for form in forms if os.path.lexists(prefix + form)), name)
