"""Builds a ClipSource from a list of clips and transcripts, such as a manifest's table."""

# ruff: noqa: PTH110, PTH112, PTH118

import os.path
import re
import unicodedata
from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from feedbench.data.compact import Paths, Ragged
from feedbench.data.delimited import columns, table_kinds
from feedbench.data.delimited.tables import Row, Table, simplified
from feedbench.data.files import labels, listing
from feedbench.data.found import Hints, Metadata
from feedbench.data.source import ClipSource
from feedbench.data.text.characters import Alphabet
from feedbench.errors import FeedbenchError

_AT_ONCE = 1 << 18  # characters
_MOST_SEARCHES = 100
_ROW_INSIDE = re.compile(rf"\n.*({'|'.join(map(re.escape, listing.AUDIO_SUFFIXES))})\b", re.I)


class ClipList:
    """Gathers clips and their transcripts, compactly enough for a million of them."""

    def __init__(self) -> None:
        self._paths, self._alphabet, self._edges = Paths(), Alphabet(), array("q", [0])
        self._codes = array("B")
        self._waiting: list[str] = []

    def __len__(self) -> int:
        return len(self._edges) - 1

    def add(self, prefix: str, name: str, transcript: str) -> None:
        transcript = unicodedata.normalize("NFC", " ".join(transcript.split()))
        self._paths.add(prefix, name)
        self._waiting.append(transcript)
        self._edges.append(end := self._edges[-1] + len(transcript))
        if end - len(self._codes) > _AT_ONCE:
            self._encode_waiting()

    def source(self, origin: Path, found: Metadata) -> ClipSource:
        """Returns the clips, with characters numbered in sorted order. The list is used up."""
        self._encode_waiting()
        alphabet = sorted(characters := self._alphabet.characters)
        codes = np.frombuffer(self._codes, self._alphabet.dtype)
        ranks = np.argsort(np.argsort([*map(ord, characters)])).astype(codes.dtype)
        for start in range(0, len(codes), _AT_ONCE):
            codes[start : start + _AT_ONCE] = ranks[codes[start : start + _AT_ONCE]]
        edges = np.frombuffer(self._edges, np.int64)
        return ClipSource(
            paths=self._paths.settled(),
            labels=Ragged(codes, edges[:-1], edges[1:]),
            classes=len(alphabet),
            origin=str(origin),
            found=replace(found, class_names=tuple(alphabet)),
        )

    def _encode_waiting(self) -> None:
        codes = self._alphabet.encode("".join(self._waiting))
        if codes.itemsize > self._codes.itemsize:
            self._codes = array(codes.dtype.char, self._codes)
        self._codes.frombytes(codes.tobytes())
        self._waiting.clear()


def read_manifest(
    path: Path,
    kind: str,
    hints: Hints,
    *,
    stems: Sequence[str] = (),  # of the tables to choose in a folder that has no train
    clips_in: Callable[[Path], Path] = Path,  # from the folder of the table
    implied_suffix: str = "",
) -> ClipSource:
    """Reads a table that has a clip's path and its transcript in each row."""
    file, notes = table_kinds.choose_file(path, kind, hints, *stems)
    table = table_kinds.read_table(file, hints)
    if not table.header and [*map(_names_a_clip, table.sample[:2])] == [False, True]:
        table = table.headed()
    path_at, transcript_at = _columns(table, kind, hints)

    def complete(name: str) -> str:
        return name + implied_suffix if implied_suffix and "." not in name[-5:] else name

    # If the table is a link, its clips may be beside the link or beside what it leads to.
    finders = [_ClipFinder(clips_in(each.parent)) for each in (file, file.resolve())]
    first = [*map(complete, table.column(path_at)[:10])]
    finder = next((each for each in finders if any(map(each.finds, first))), finders[0])
    clips = ClipList()
    for line, row in table.rows():
        name, transcript = row[path_at], row[transcript_at]
        if not name or not transcript:
            table.reject(line, f"it has no {'transcript' if name else 'file name'}")
        elif "\n" in transcript and _ROW_INSIDE.search(transcript):
            table.reject(line, "its open quote takes in the rows below it")
        else:
            clips.add(*finder.locate(complete(name)), transcript)
    if not clips:
        raise table.no_rows("clips")
    return clips.source(path, table.metadata(kind, finder.notes).noting(notes))


def _names_a_clip(row: Row) -> bool:
    return any(cell.lower().endswith(listing.AUDIO_SUFFIXES) for cell in row.cells)


def _columns(table: Table, kind: str, hints: Hints) -> list[int]:
    """Returns the column of the clips and that of the transcripts."""
    if labels.unwanted(hints):
        raise FeedbenchError("Clips need their transcripts, so --label-key cannot be none.")
    keys = {"--sample-key": hints.sample_key, "--label-key": hints.label_key}
    chosen = []
    for (flag, key), usual in zip(keys.items(), table_kinds.MANIFESTS[kind], strict=True):
        if not key and simplified(usual) not in table.names:
            raise FeedbenchError(
                f"{table.text.file} is not a {kind} manifest: it has no header that names "
                f"{usual}. Add one, or give {flag} that column's name or number."
            )
        chosen.append(columns.keyed(table, key or usual, flag))
    if chosen[0] == chosen[1]:
        raise FeedbenchError(
            f"One column of {table.text.file} cannot hold both the clips and their transcripts. "
            "Change --sample-key or --label-key."
        )
    return chosen


class _ClipFinder:
    """Finds the files that a manifest names, though it was written on another machine.

    It works on strings and looks at few files, since a manifest can have a million rows.
    """

    def __init__(self, folder: Path) -> None:
        self._base = os.path.join(folder.absolute(), "")
        self._moved_from: str | None = None
        self._searches = 0
        self.notes: list[str] = []
        self._folder = lru_cache(maxsize=4096)(self._existing_folder)

    def locate(self, listed: str) -> tuple[str, str]:
        """Returns a clip's folder, ending in a slash, and its name. An absent one keeps both."""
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
        # One old root stands for the manifest's folder, so two clips never become the same.
        if self._moved_from is None and self._searches < _MOST_SEARCHES:
            self._searches += 1
            for end in (at + 1 for at, character in enumerate(folder) if character == "/"):
                prefix = self._folder(folder[end:])
                if prefix and os.path.exists(prefix + _as_stored(prefix, name)):
                    self._moved_from = old = folder[:end]
                    self.notes = [f"The clips listed under {old} were found under {self._base}."]
                    break
        if self._moved_from is None or not folder.startswith(self._moved_from):
            return None
        return self._folder(folder.removeprefix(self._moved_from))


def _as_stored(prefix: str, name: str) -> str:
    """Returns the Unicode form in which a name is on the disk."""
    # macOS stores an accent apart from its letter, and most programs write the two as one.
    forms = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return next((form for form in forms if os.path.lexists(prefix + form)), name)
