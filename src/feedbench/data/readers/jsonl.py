"""Reads JSON Lines: an object on each line, with a text or with the path of an image or a clip."""

import json
import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.data.columnar import choice, sources
from feedbench.data.columnar.table import Table
from feedbench.data.files import choosing, listing
from feedbench.data.files.choosing import PACKED, PAPERWORK
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.registry import Format, Precedence, SniffedFile
from feedbench.data.source import Source
from feedbench.data.storage.file import File
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError

_NAME = re.compile(rf"(?i)\.(jsonl|ndjson|jsonlines){PACKED}$")
_ANY_JSON = re.compile(rf"(?i)\.(nd)?json\w*{PACKED}$")
_DECODER = json.JSONDecoder(strict=False)  # which lets a text hold a raw tab
_TYPES = {str: "text", int: "number", float: "number", bool: "number", list: "list"}
_BESIDE_ANY_DATA = ("logs", "runs", "docs", "assets", "scripts")
_EARLY_ROWS, _NAMES_SEEN, _FAR_LARGER = 1000, 1000, 20


def read(path: Path, hints: Hints = NO_HINTS) -> Source:
    def is_shard(file: Path) -> bool:
        return bool(_ANY_JSON.search(file.name)) and _has_lines_of_json(file, hints)

    def is_data(file: Path) -> bool:
        return is_shard(file) and not sources.is_named_as_metadata(file)

    def is_a_manifest(file: Path) -> bool:
        is_named_so = sources.is_named_as_metadata(file) and is_shard(file)
        return is_named_so and not _may_be_stray(file, True)

    tests = (is_a_manifest, is_data) if path.is_dir() else ()
    accept = next((test for test in tests if choosing.files_in(path, test)), is_shard)
    return sources.read(_JsonLines, accept, "JSON Lines", path, hints)


class _JsonLines(Table):
    format = "jsonl"

    def __init__(self, files: Sequence[File], origin: str, hints: Hints) -> None:
        super().__init__(files, origin, hints)
        self.require_local("JSON Lines has no index of its rows")
        self._lines = array("q")
        for _, row in islice(self._rows(start_only=True), _EARLY_ROWS):
            for name, cell in row.items():
                if isinstance(cell, str) or self.types.get(name, "null") == "null":
                    self.types[name] = _TYPES.get(type(cell), "null")
                    while isinstance(cell, list) and cell:
                        cell = cell[0]
                    self.dtypes[name] = {int: np.float32, float: np.float32}.get(type(cell))

    def cells(self, column: str) -> Iterator[Any]:
        has_it: dict[File, bool] = {}
        for file, row in self._rows(start_only=False):
            if row and not has_it.get(file):
                has_it[file] = column in row
            yield row.get(column)
        if lacking := [file for file in has_it if not has_it[file]]:
            raise self.disagreement(lacking[0], f"keys, such as '{column}'")

    def _early_cells(self, column: str) -> Iterator[Any]:
        return (row.get(column) for _, row in islice(self._rows(start_only=True), _EARLY_ROWS))

    def place(self, row: int) -> str:
        return f"line {self._lines[row]:,} of {self.files[self.shard_of(row)]}"

    def _rows(self, start_only: bool) -> Iterator[tuple[File, dict[str, Any]]]:
        """Yields each line's leaves. A bad line has none, and joins `damaged`."""
        count = 0
        for at, file in enumerate(self.files):
            if not file.size:
                self.starts[at + 1 : at + 2] = [count]
                continue
            text = decoding.text_of(Path(file.location), self.hints, start_only=start_only)
            self.notes += [note for note in text.notes if not start_only and note not in self.notes]
            for number, line in text.lines():
                if line.strip():
                    if count == len(self._lines):
                        self._lines.append(number)
                    if (row := _leaves(line)) is None:
                        self.damaged[count] = "it is not one whole JSON object"
                    yield file, row or {}
                    count += 1
            self.starts[at + 1 : at + 2] = [count]


def _leaves(line: str) -> dict[str, Any] | None:
    """Returns an object's values by names such as `meta.label`, or None if the line has none."""
    try:
        row = _DECODER.decode(line)
        return _flat(row) if isinstance(row, dict) else None
    except (ValueError, RecursionError):
        return None


def _flat(row: dict[str, Any]) -> dict[str, Any]:
    for key in [key for key, value in row.items() if isinstance(value, dict)]:
        row |= {f"{key}.{leaf}": value for leaf, value in _flat(row.pop(key)).items()}
    return row


def _has_lines_of_json(file: Path, hints: Hints) -> bool:
    """Returns whether a file is named as JSON Lines, or else begins with two such lines."""
    if _NAME.search(file.name):
        return True
    with suppress(FeedbenchError):
        lines = (line for _, line in decoding.text_of(file, hints, start_only=True).lines())
        filled = filter(str.strip, lines)
        if len(first := [*islice(filled, 2)]) == 2:  # so one long document is never parsed
            return all(map(_leaves, first))
    return False


def _matches(file: SniffedFile) -> bool:
    is_an_array = file.start.lstrip().startswith(b"[")
    may_be = (file.is_json or _NAME.search(file.path.name)) and not is_an_array
    return bool(may_be) and _has_lines_of_json(file.path, file.hints)


def _may_list_only_some(file: Path) -> bool:
    """Returns whether a list is of a held-out split, or is oddly named and beside class folders."""
    words, folders = {*choosing.words(file.name)}, listing.of(file.parent).folders
    if choosing.split_of(file.name) not in ("train", None):
        return True
    return len(folders) > 1 and not words & {"train", "metadata", "manifest"}


def _may_be_stray(file: Path, has_images: bool) -> bool:
    """Returns True unless a file labels images or clips, or is most of its folder's text."""
    try:
        table = _JsonLines([File.at(file)], str(file), NO_HINTS)
        if choice.samples(table, NO_HINTS)[1] in ("image", "clip"):
            return _may_list_only_some(file) or not sources.labels_files(table)
    except FeedbenchError:
        return True
    folder, seen = listing.of(file.parent), listing.peek(file.parent)
    others = (n for n in islice(folder.others, _NAMES_SEEN) if not _ANY_JSON.search(n))
    size = sum(file.with_name(n).stat().st_size for n in others if not PAPERWORK.fullmatch(n))
    return (
        any(map(sources.is_named_as_metadata, (file, file.parent)))
        or any(name.lower() not in _BESIDE_ANY_DATA for name in folder.folders)
        or seen["images"] + seen["clips"] > 1
        or _FAR_LARGER * size > table.files[0].size
    )


FORMAT = Format(
    read=read,
    read_shards=partial(sources.read_shards, _JsonLines),
    precedence=Precedence.MANIFEST,
    matches_text=_matches,
    may_be_stray=_may_be_stray,
)
