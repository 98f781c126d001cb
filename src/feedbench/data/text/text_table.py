"""A CSV or TSV with a text and its label in each row, with or without a header."""

from array import array
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from feedbench.data.delimited import columns, headers, table_kinds
from feedbench.data.delimited.label_cells import LabelCells
from feedbench.data.delimited.tables import Table
from feedbench.data.files import labels
from feedbench.data.found import NO_HINTS, Bad, Found, Hints
from feedbench.data.source import TextSource
from feedbench.data.stored import Array
from feedbench.data.text import parsed, text_rows
from feedbench.errors import FeedbenchError

_FEWEST_ROWS_TO_REPEAT = 20


def read(path: Path, hints: Hints = NO_HINTS) -> TextSource:
    file, notes = table_kinds.chosen(path, "text-table", hints)
    folder, found = parsed.once([file], "text-table", hints, lambda to: _write(file, hints, to))
    return text_rows.source(folder, found, path, notes)


def _write(file: Path, hints: Hints, folder: Path) -> Found:
    table, notes = table_kinds.required(file, hints), []
    if not table.header and headers.is_evident(table):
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

    if not (count := text_rows.write(folder, texts())):
        raise table.no_rows(bad, "texts")
    if cells and not hints.label_key:
        _require_repeats(table, cells.at, np.array(codes))
    if not table.header:
        counts = np.bincount(codes)
        headers.require_none(table, hints, partial(_is_alone, cells, counts) if cells else None)
    numbered = cells.numbered(np.array(codes)) if cells else labels.absent(count, hints)
    parsed.save_labels(folder, numbered)
    notes.append(f"Took the texts from column {table.title_of(text_at)}.")
    return table.found("text-table", bad, *notes)


def _is_alone(cells: LabelCells, counts: Array, row: list[str]) -> bool:
    code = cells.code(row[cells.at])
    return 0 <= code < len(counts) and counts[code] == 1


def _columns(table: Table, hints: Hints) -> tuple[int, int | None]:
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
    """Over all the rows, since with many classes the first few do not repeat."""
    if label in columns.named_labels(table) or len(codes) < _FEWEST_ROWS_TO_REPEAT:
        return
    if not labels.repeat(codes.tolist()):
        raise FeedbenchError(
            f"Column {table.title_of(label)} of {table.text.file} is not named like labels, and "
            "seldom repeats. Name it with --label-key if it holds them, or give --label-key none."
        )


def _texts(table: Table, label: int | None) -> list[int]:
    taken = columns.named_labels(table) if label is None else [label]
    free = {at: table.column(at) for at in range(table.width) if at not in taken}
    wordy = [at for at, cells in free.items() if columns.holds_words(cells)]
    strings = [at for at, cells in free.items() if cells and not columns.holds_numbers(cells)]
    likely = wordy or strings
    return (
        [at for at in free if table.names[at] == "text"]
        or [at for at in free if table.names[at] in columns.TEXT_NAMES]
        or [at for at in likely if not labels.repeat(free[at])]
        or likely
    )
