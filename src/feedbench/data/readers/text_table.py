"""Reads a CSV or TSV with a text and its label in each row, with or without a header."""

import re
from array import array
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import numpy as np

from feedbench.data.delimited import columns, label_cells, table_kinds
from feedbench.data.delimited.label_cells import LabelCells
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import labels
from feedbench.data.found import NO_HINTS, Bad, Hints, Metadata
from feedbench.data.registry import Format, Rank
from feedbench.data.source import TextSource
from feedbench.data.stored import Array
from feedbench.data.text import parsed
from feedbench.errors import FeedbenchError

_NAME = re.compile(r"#? ?(\w+([ :./(-]+\w+){0,3}[):?]?)?")
_ROWS_SEEN = 4  # a title can have as many cells as a row, so a header need not come first
_FEWEST_ROWS_TO_REPEAT = 20


def read(path: Path, hints: Hints = NO_HINTS) -> TextSource:
    file, notes = table_kinds.choose_file(path, "text-table", hints)
    folder, found = parsed.parse_once(
        [file], "text-table", hints, lambda to: _write(file, hints, to)
    )
    return parsed.text_source(folder, found, path, notes)


def _write(file: Path, hints: Hints, folder: Path) -> Metadata:
    table, notes = table_kinds.read_table(file, hints), []
    if not table.header and _starts_with_header(table):
        notes.append(f"Took line {table.sample[0].line} as the header.")
        table = table.headed()
    elif not table.header:  # so nothing shows where a title ends, and any line may be a sample
        table = replace(table, above=0)
    if not table.sample:
        raise table.no_rows([], "texts")
    text_at, label_at = _columns(table, hints)
    cells = None if label_at is None else LabelCells(table, label_at, hints)
    bad: list[Bad] = []
    codes = array("q")

    def texts() -> Iterator[str]:
        for line, row in table.rows(bad):
            if not row[text_at]:
                bad.append(Bad(table.text.place(line), "it has no text"))
            elif cells and row[0].casefold() == "total" and cells.is_a_new_number(row[cells.at]):
                bad.append(Bad(table.text.place(line), "it is a row of totals"))
            elif (code := cells.code(row[cells.at]) if cells else 0) < 0:
                bad.append(Bad(table.text.place(line), "it has no label"))
            else:
                codes.append(code)
                yield row[text_at]

    if not (count := parsed.write_texts(folder, texts())):
        raise table.no_rows(bad, "texts")
    if cells and not hints.label_key:
        _require_repeats(table, cells.at, np.array(codes))
    if not table.header:
        counts = np.bincount(codes)
        _require_no_header(table, hints, partial(_is_alone, cells, counts) if cells else None)
    numbered = cells.numbered(np.array(codes)) if cells else labels.absent(count, hints)
    parsed.save_labels(folder, numbered)
    notes.append(f"Took the texts from column {table.title_of(text_at)}.")
    return table.metadata("text-table", bad, *notes)


def _is_alone(cells: LabelCells, counts: Array, row: list[str]) -> bool:
    code = cells.code(row[cells.at])
    return 0 <= code < len(counts) and counts[code] == 1


def _columns(table: Table, hints: Hints) -> tuple[int, int | None]:
    """Returns the column of the texts, and that of the labels if there is one."""
    label = None
    if hints.label_key and not labels.unwanted(hints):
        label = columns.keyed(table, hints.label_key, "--label-key")
    if hints.sample_key:
        text = columns.keyed(table, hints.sample_key, "--sample-key")
    else:
        text = columns.only(table, _texts(table, label), "the texts", "--sample-key")
    if text == label:
        raise FeedbenchError(
            f"Column {table.title_of(text)} of {table.text.file} cannot hold both the texts and "
            "the labels. Change --sample-key or --label-key."
        )
    if hints.label_key:
        return text, label
    if named := [at for at in columns.named_labels(table) if at != text]:
        return text, columns.only(table, named, "the labels", "--label-key")
    rest = [at for at in range(table.width) if at != text]
    if not (rest := [at for at in rest if not columns.cannot_be_labels(table, at)]):
        return text, None
    return text, columns.only(table, rest, "the labels", "--label-key")


def _require_repeats(table: Table, label: int, codes: Array) -> None:
    """Refuses an unnamed column of labels that seldom repeats."""
    # All the rows count, since with many classes the first few do not repeat.
    if label in columns.named_labels(table) or len(codes) < _FEWEST_ROWS_TO_REPEAT:
        return
    if not labels.often_repeat(codes.tolist()):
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
    if any(map(columns.is_number, first)):
        return False

    places = range(len(first))
    if any(first[at] in _below(table, at) for at in places):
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


def _require_no_header(
    table: Table, hints: Hints, is_alone: Callable[[list[str]], bool] | None
) -> None:
    """Refuses a first row that may be either a header or a sample.

    `is_alone` says whether no other row has a row's label, if there are labels.
    """
    if hints.sample_key and hints.label_key:  # by number, since a name would have found the header
        return
    first = table.sample[:_ROWS_SEEN]
    is_named = any(
        simplified(cell) in columns.TEXT_NAMES | {"label"} and cell not in _below(table, at)
        for at, cell in enumerate(first[0].cells)
    )
    alone = [*takewhile(lambda row: is_alone(row.cells), first)] if is_alone else first[:1]
    for row in alone or (first[:1] if is_named else ()):
        if _may_be_names(row.cells):
            raise FeedbenchError(
                f"Cannot tell whether {table.text.place(row.line)} is a header or a sample: "
                f"{', '.join(row.cells)}. Give --sample-key and --label-key the names of their "
                "columns if it is a header, and their numbers from 1 if it is a sample."
            )


def _below(table: Table, at: int) -> list[str]:
    """Returns a column under the first row, without that row where joined files repeat it."""
    rows = [row for row in table.sample if row.cells != table.sample[0].cells]
    return replace(table, sample=rows).column(at)


def _may_be_names(cells: list[str]) -> bool:
    are_names = all(_NAME.fullmatch(cell) and not columns.is_number(cell) for cell in cells)
    return are_names and sum(map(bool, cells)) > 1


FORMAT = Format(
    read=read, rank=Rank.TEXT, matches_text=lambda file: file.table_kind == "text-table"
)
