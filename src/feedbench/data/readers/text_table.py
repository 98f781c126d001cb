"""Reads a CSV or TSV with a text and its label in each row, with or without a header."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from feedbench.data.delimited import columns, label_cells, table_kinds
from feedbench.data.delimited.label_cells import LabelCells
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import choosing, labels
from feedbench.data.found import NO_HINTS, Hints, Metadata
from feedbench.data.registry import Format, Precedence
from feedbench.data.rows import TextSource
from feedbench.data.stored import Array
from feedbench.data.text import parsed
from feedbench.errors import FeedbenchError

_NAME = re.compile(r"#? ?(\w+([ :./(-]+\w+){0,3}[):?]?)?")
_ROWS_SEEN = 4  # a title can have as many cells as a row, so a header need not come first
_FEWEST_ROWS_TO_REPEAT, _FEWEST_RARE = 20, 3
_IN_HEADERS = columns.TEXT_NAMES | columns.LABEL_NAMES | {"name", "title", "query", "question"}


def read(path: Path, hints: Hints = NO_HINTS) -> TextSource:
    file, notes = table_kinds.choose_file(path, "text-table", hints)
    folder, found = parsed.parse_once([file], "text-table", hints, partial(_write, file, hints))
    return parsed.text_source(folder, found, path, notes)


def _write(file: Path, hints: Hints, folder: Path) -> Metadata:
    table, notes = table_kinds.read_table(file, hints), []
    if not table.header and _starts_with_header(table):
        notes.append(f"Took line {table.sample[0].line} as the header.")
        table = table.headed()
    elif not table.header:  # so nothing shows where a title ends, and any line may be a sample
        table = replace(table, above=0)
    if not table.sample:
        raise table.no_rows("texts")
    text_at, label_at = _columns(table, hints)
    cells = None if label_at is None else LabelCells(table, label_at, hints)
    codes = array("q")

    def texts() -> Iterator[str]:
        for line, row in table.rows():
            if not row[text_at]:
                table.reject(line, "it has no text")
            elif cells and row[0].casefold() == "total" and cells.is_a_new_number(row[cells.at]):
                table.reject(line, "it is a row of totals")
            elif (code := cells.code(row[cells.at]) if cells else 0) < 0:
                table.reject(line, "it has no label")
            else:
                codes.append(code)
                yield row[text_at]

    if not (count := parsed.write_texts(folder, texts())):
        raise table.no_rows("texts")
    if cells and not hints.label_key:
        _require_repeats(table, cells.at, np.array(codes))
    # Two keys are numbers here, since a name would have found the header.
    if not table.header and not (hints.sample_key and hints.label_key):
        notes += _without_header(table, text_at, cells, np.array(codes))
    numbered = cells.numbered(np.array(codes)) if cells else labels.absent(count, hints)
    parsed.save_labels(folder, numbered)
    notes.append(f"Took the texts from column {table.title_of(text_at)}.")
    return table.metadata("text-table", notes)


def _columns(table: Table, hints: Hints) -> tuple[int, int | None]:
    """Returns the column of the texts, and that of the labels if there is one."""
    label = columns.of_labels(table, hints, ()) if hints.label_key else None
    if hints.sample_key:
        text = columns.keyed(table, hints.sample_key, "--sample-key")
    else:
        text = columns.only(table, _texts(table, label), "the texts", "--sample-key")
    if text == label:
        raise FeedbenchError(
            f"Column {table.title_of(text)} of {table.text.file} cannot hold both the texts and "
            "the labels. Change --sample-key or --label-key."
        )
    return text, columns.of_labels(table, hints, range(table.width), taken=text)


def _require_repeats(table: Table, label: int, codes: Array) -> None:
    """Refuses an unnamed column of labels that seldom repeats."""
    # All the rows count, since with many classes the first few do not repeat.
    is_named = label in columns.named_labels(table)
    if not (is_named or len(codes) < _FEWEST_ROWS_TO_REPEAT or labels.often_repeat(codes.tolist())):
        raise FeedbenchError(
            f"Column {table.title_of(label)} of {table.text.file} is not named like labels, and "
            "seldom repeats. Name it with --label-key if it holds them, or give --label-key none."
        )


def _texts(table: Table, label: int | None) -> list[int]:
    """Returns the columns that could best hold the texts."""
    taken = columns.named_labels(table) if label is None else [label]
    free = {at: table.column(at) for at in range(table.width) if at not in taken}
    wordy = [at for at, cells in free.items() if columns.holds_words(cells)]
    strings = [at for at, cells in free.items() if cells and not columns.holds_numbers(cells)]
    likely = wordy or strings
    return (
        [at for at in free if table.names[at] == "text"]
        or [at for at in free if table.names[at] in columns.TEXT_NAMES]
        or [at for at in likely if not labels.often_repeat(free[at])]
        or likely
    )


def _starts_with_header(table: Table) -> bool:
    """Returns whether the first row is evidently a header, since none is dropped on a guess."""
    # It must have a usual name of a column, or a name above numbers, and no cell that comes again.
    first, below = table.sample[0].cells[: table.width], table.headed()
    if [cell for cell in first if cell] == [str(at) for at in range(sum(map(bool, first)))]:
        return True  # as pandas names columns that have no names
    places = range(len(first))
    if any(columns.is_number(first[at]) or first[at] in _below(table, at) for at in places):
        return False

    def heads_texts(at: int) -> bool:
        cells = below.column(at)
        are_texts = columns.holds_words(cells) or not cells or not labels.often_repeat(cells)
        return simplified(first[at]) in columns.TEXT_NAMES and are_texts

    def heads_numbers(at: int) -> bool:
        cells = [cell for cell in below.column(at) if not label_cells.is_missing(cell)]
        is_a_name = bool(first[at]) and not label_cells.is_missing(first[at])
        return is_a_name and bool(cells) and all(map(columns.is_number, cells))

    names = {*map(simplified, first)}
    if "label" in names or any(map(heads_texts, places)):
        return True
    return _may_be_names(first) and (
        bool(names & columns.LABEL_NAMES) or any(map(heads_numbers, places))
    )


def _without_header(table: Table, text: int, cells: LabelCells | None, codes: Array) -> list[str]:
    """Returns a note if the first row needed judging. It refuses one that may be a header."""
    doubtful = first = table.sample[:1]
    if cells:  # a header has a label that no other row has
        used_once = {*np.flatnonzero(np.bincount(codes) == 1).tolist()}
        rows = (row for row in table.sample[:_ROWS_SEEN] if cells.at < len(row.cells))
        doubtful = [*takewhile(lambda row: cells.code(row.cells[cells.at]) in used_once, rows)]
    is_named = any(
        simplified(cell) in columns.TEXT_NAMES | {"label"} and cell not in _below(table, at)
        for at, cell in enumerate(first[0].cells)
    )
    # One row with a label of its own is like a header. A run of phrases that have one is not.
    if len(doubtful) >= _FEWEST_RARE and all(_is_a_phrase(row.cells, text) for row in doubtful):
        way = "If it is a header, give --label-key the name of its column."
        return [f"Took line {first[0].line} as a sample, like those below it. {way}"]
    for row in doubtful or (first if is_named else ()):
        if _may_be_names(row.cells):
            raise FeedbenchError(
                f"Cannot tell whether {table.text.place(row.line)} is a header or a sample: "
                f"{', '.join(row.cells)}. Give --sample-key and --label-key the names of their "
                "columns if it is a header, and their numbers from 1 if it is a sample."
            )
    return []


def _is_a_phrase(cells: list[str], text: int) -> bool:
    """Returns whether a row's text has several words, and none of its words names a column."""
    is_wordy = text < len(cells) and columns.holds_words([cells[text]])
    return is_wordy and _IN_HEADERS.isdisjoint(choosing.words(" ".join(cells)))


def _below(table: Table, at: int) -> list[str]:
    """Returns a column under the first row, without that row where joined files repeat it."""
    rows = [row for row in table.sample if row.cells != table.sample[0].cells]
    return replace(table, sample=rows).column(at)


def _may_be_names(cells: list[str]) -> bool:
    are_names = all(_NAME.fullmatch(cell) and not columns.is_number(cell) for cell in cells)
    return are_names and sum(map(bool, cells)) > 1


FORMAT = Format(
    read=read, precedence=Precedence.TEXT, matches_text=lambda file: file.table_kind == "text-table"
)
