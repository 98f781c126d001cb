"""A CSV or TSV with a text and its label in each row, with or without a header."""

import re
from array import array
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.data.delimited import columns, table_kinds
from feedbench.data.delimited.label_cells import LabelCells
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import labels
from feedbench.data.found import NO_HINTS, Bad, Found, Hints
from feedbench.data.source import TextSource
from feedbench.data.text import parsed, text_rows
from feedbench.errors import FeedbenchError

_MOST_TITLE_ROWS = 3
_NAME = re.compile(r"#? ?(\w+([ :./(-]+\w+){0,3}[):?]?)?")


def read(path: Path, hints: Hints = NO_HINTS) -> TextSource:
    file, notes = table_kinds.chosen(path, "text-table", hints)
    folder, found = parsed.once([file], "text-table", hints, lambda to: _write(file, hints, to))
    return text_rows.source(folder, found, path, notes)


def _write(file: Path, hints: Hints, folder: Path) -> Found:
    table, notes = table_kinds.required(file, hints), []
    if not table.header and (table := _under_any_header(table)).header:
        notes.append(f"Took line {table.header.line} as the header.")
    if not table.sample:
        raise table.no_rows([], "texts")
    text_at, label_at = _columns(table, hints)
    cells = None if label_at is None else LabelCells(table, label_at)
    bad: list[Bad] = []
    codes = array("q")

    def texts() -> Iterator[str]:
        for line, row in table.rows(bad):
            if not row[text_at]:
                bad.append(Bad(table.text.place(line), "it has no text"))
            elif (code := cells.code(row[cells.at]) if cells else 0) < 0:
                bad.append(Bad(table.text.place(line), "it has no label"))
            else:
                codes.append(code)
                yield row[text_at]

    if not (count := text_rows.write(folder, texts())):
        raise table.no_rows(bad, "texts")
    numbered = cells.numbered(np.array(codes)) if cells else labels.absent(count, hints)
    parsed.save_labels(folder, numbered)
    notes.append(f"Took the texts from column {table.title_of(text_at)}.")
    return table.found("text-table", bad, *notes)


def _under_any_header(table: Table) -> Table:
    """A title can have as many cells as a row, so the header need not be the first of those."""
    best, rest = table.headed() if _starts_with_names(table) else table, table
    for _ in range(min(_MOST_TITLE_ROWS, len(table.sample) - 2)):
        if _recurs(rest):
            break
        rest = replace(rest, sample=rest.sample[1:])
        below = map(rest.headed().column, range(table.width))
        has_labels = any(columns.holds_numbers(each) or columns.repeats(each) for each in below)
        if has_labels and _starts_with_names(rest):
            best = rest.headed()
    return best


def _recurs(table: Table) -> bool:
    """Whether a cell of its first row comes again, as a label does."""
    below = table.headed()
    return any(cell in below.column(at) for at, cell in enumerate(table.sample[0].cells))


def _starts_with_names(table: Table) -> bool:
    first, below = table.sample[0].cells[: table.width], table.headed()
    if [cell for cell in first if cell] == [str(at) for at in range(sum(map(bool, first)))]:
        return True  # as pandas names columns that have no names
    known = (
        at for at, cell in enumerate(first) if simplified(cell) in {*columns.TEXT_NAMES, "label"}
    )
    if any(first[at] not in below.column(at) for at in known):
        return not any(map(columns.is_number, first))
    are_names = all(_NAME.fullmatch(cell) and not columns.is_number(cell) for cell in first)
    return are_names and sum(map(bool, first)) > 1 and not _recurs(table)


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
    candidates = [at for at in columns.named_labels(table) if at != text] or [
        at for at in range(table.width) if at != text and not columns.cannot_be_labels(table, at)
    ]
    return text, columns.only(
        table, candidates, "the labels", "--label-key"
    ) if candidates else None


def _texts(table: Table, label: int | None) -> list[int]:
    taken = columns.named_labels(table) if label is None else [label]
    free = {at: table.column(at) for at in range(table.width) if at not in taken}
    wordy = [at for at, cells in free.items() if columns.holds_words(cells)]
    strings = [at for at, cells in free.items() if cells and not columns.holds_numbers(cells)]
    likely = wordy or strings
    return (
        [at for at in free if table.names[at] == "text"]
        or [at for at in free if table.names[at] in columns.TEXT_NAMES]
        or [at for at in likely if not columns.repeats(free[at])]
        or likely
    )
