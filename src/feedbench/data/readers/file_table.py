"""Reads a table that names an image or a clip in each row, with its label or its transcript."""

import re
from array import array
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.data.clip_lists import ClipList, labelled_files
from feedbench.data.compact import Paths
from feedbench.data.delimited import columns, file_columns, roles, table_kinds
from feedbench.data.delimited.label_cells import LabelCells
from feedbench.data.delimited.tables import Table
from feedbench.data.encoded import FileSource
from feedbench.data.files import choosing, finder, labels, listing
from feedbench.data.files.finder import FileSearch
from feedbench.data.files.labels import Labels
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.registry import Format, Precedence, SniffedFile
from feedbench.errors import FeedbenchError

NAME = "file-table"
_WIDEST = 64  # more columns than this are pixels


def read(path: Path, hints: Hints = NO_HINTS) -> FileSource:
    file, notes = table_kinds.choose_file(path, NAME, hints, "labels", "metadata")
    source = read_under(finder.root_of(file), file, hints)
    return replace(source, origin=str(path), found=source.found.noting(notes))


def read_under(root: Path, file: Path, hints: Hints) -> FileSource:
    """Reads a table whose files are in or under `root`. A row whose file is missing is bad."""
    search = FileSearch(root, file)
    table, places = file_columns.of_files(table_kinds.read_table(file, hints), search, hints)
    at = columns.only(table, places, "the files' names", "--sample-key")
    first = next(filter(None, map(search.locate, table.column(at))), "")
    are_clips = first.lower().endswith(listing.AUDIO_SUFFIXES)
    label_at = _label_column(table, at, hints, are_clips)
    cells = None if label_at is None else LabelCells(table, label_at, hints)
    are_spoken = are_clips and cells and _holds_transcripts(table, cells.at)
    split_at = _split_column(table, at, label_at)
    notes = [f"Read the files in column {table.title_of(at)} of {file.name}."]
    clips, paths, codes, code_of = ClipList(), Paths(), array("q"), dict[str, int]()
    for line, row in roles.training_rows(table, split_at, notes):
        folder, _, name = (path := search.locate(row[at])).rpartition("/")
        if not path:
            table.reject(line, f"its file '{row[at]}' is missing")
        elif cells and are_spoken and row[cells.at]:
            clips.add(f"{folder}/", name, row[cells.at])
        elif (code := cells.code(row[cells.at]) if cells else 0) < 0:
            table.reject(line, f"it has no {'transcript' if are_spoken else 'label'}")
        elif cells or path not in code_of:  # an image has a row for each caption or box
            if code_of.setdefault(path, code) != code:
                raise _several_labels(table, f"line {line:,} gives {name} a second")
            paths.add(f"{folder}/", name)
            codes.append(code)
    if not (clips or paths):
        raise table.no_rows("files")
    if rest := [table.title_of(n) for n in range(table.width) if n not in (at, label_at, split_at)]:
        notes.append(f"Left out the other columns: {listing.some(rest)}.")
    found = table.metadata(NAME, [*search.notes, *notes])
    if clips:
        return clips.source(file, found)
    given = cells.numbered(np.array(codes)) if cells else Labels(np.zeros(len(codes), int), None)
    if not hints.label_key and (several := _with_several(given.names)):
        raise _several_labels(table, f"'{several}' seems to be several")
    return labelled_files(paths.settled(), given, are_clips, str(file), found)


def _label_column(table: Table, files: int, hints: Hints, are_clips: bool) -> int | None:
    places = file_columns.of_labels(table, files, hints, are_clips)
    if files in places:
        raise labels.unusable(f"column {table.title_of(files)}", "it names the files")
    rows = (tuple(row[at] for at in places) for _, row in replace(table).rows())
    are_spoken = any(_holds_transcripts(table, at) for at in places)
    if places[1:] and (are_spoken or not roles.are_alike(rows)):
        titles = listing.some([table.title_of(at) for at in places])
        raise labels.ambiguous(f"Several columns of {table.text.file}", titles)
    return places[0] if places else None


def _holds_transcripts(table: Table, at: int) -> bool:
    return roles.holds_transcripts(table.names[at], table.column(at))


def _split_column(table: Table, files: int, label_at: int | None) -> int | None:
    """Returns the column of the splits, or that of the files if they are in train/ and val/."""
    if (at := roles.of_splits(table, {files, label_at})) is not None:
        return at
    is_one_split = choosing.split_of(table.text.file.name)
    has_folders = all(roles.split_in(cell) != cell for cell in table.column(files))
    return files if has_folders and not is_one_split else None


def _with_several(names: Sequence[str]) -> str | None:
    """Returns a label that is made of others, as "rust scab" and "0 5" are."""
    known = {*names}
    for name in names:
        parts = re.split(r"[\s|;,]+", name)
        if parts[1:] and all(part in known or part.isdecimal() for part in parts):
            return name
    return None


def _several_labels(table: Table, cause: str) -> FeedbenchError:
    return labels.unusable(str(table.text.file), f"a sample has one class, and {cause}")


def _matches_alone(file: SniffedFile) -> bool:
    """Returns whether a table names files. One of pixels or text may only happen to have ids."""
    table = None
    with suppress(FeedbenchError):  # then it is no table
        table = table_kinds.table_in(file.path, file.hints, start_only=True)
    if file.is_json or not table:
        return False
    body = table if table.header else table.headed()
    if is_rival := file.table_kind in ("text-table", "pixel-csv"):
        has_ids = not (columns.TEXT_NAMES & {*body.names} or columns.holds_numbers(body.column(0)))
        says_so = any(map(file_columns.FILES.search, body.names))
        if table.width > _WIDEST or not (has_ids or says_so) or _has_labelled_texts(body):
            return False
    search = FileSearch(finder.root_of(file.path), file.path)
    is_named_so = file.suffix in (".csv", ".tsv")
    table, places = file_columns.of_files(table, search if is_named_so else (), file.hints)
    return any(not is_rival or any(map(search.locate, table.column(at))) for at in places)


def _has_labelled_texts(table: Table) -> bool:
    named = columns.named_labels(table)
    others = (table.column(at) for at in range(table.width) if named and at not in named)
    return any(columns.holds_words(cells) and not labels.often_repeat(cells) for cells in others)


FORMAT = Format(read=read, precedence=Precedence.IMAGES, matches_alone=_matches_alone)
