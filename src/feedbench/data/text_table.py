"""A CSV or TSV with a text and its label in each row, with or without a header."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.data import columns, parsed, table_kinds, text_rows
from feedbench.data.found import NO_HINTS, Bad, Found, Hints
from feedbench.data.label_cells import LabelCells
from feedbench.data.source import TextSource
from feedbench.data.tables import Table, simplified
from feedbench.errors import FeedbenchError

_NAME = re.compile(r"#? ?(\w+([ :.-]+\w+){0,2})?")


def read(path: Path, hints: Hints = NO_HINTS) -> TextSource:
    file, notes = table_kinds.chosen(path, "text-table", hints)
    folder, found = parsed.once([file], "text-table", hints, lambda to: _write(file, hints, to))
    return text_rows.source(folder, found, path, notes)


def _write(file: Path, hints: Hints, folder: Path) -> Found:
    table, notes = table_kinds.required(file, hints), []
    if not table.header and _starts_with_names(table):
        notes.append(f"Took line {table.sample[0].line} as the header.")
        table = table.headed()
    if not table.sample:
        raise table.no_rows([], "texts")
    text_at, label_at = _columns(table, hints)
    labels = LabelCells([] if label_at is None else table.column(label_at))
    bad: list[Bad] = []
    codes = []

    def texts() -> Iterator[str]:
        for line, row in table.rows(bad):
            if not row[text_at]:
                bad.append(Bad(table.text.place(line), "it has no text"))
            elif (code := 0 if label_at is None else labels.code(row[label_at])) < 0:
                bad.append(Bad(table.text.place(line), "it has no label"))
            else:
                codes.append(code)
                yield row[text_at]

    if not text_rows.write(folder, texts()):
        raise table.no_rows(bad, "texts")
    numbers, names = np.array(codes, np.int64), tuple[str, ...]()
    chosen = f"Took the texts from column {table.title_of(text_at)}"
    if label_at is None:
        notes.append(f"{chosen}, with no labels; --label-key names a column.")
    else:
        numbers, names = labels.numbered(numbers)
        notes += [f"{chosen} and the labels from column {table.title_of(label_at)}."]
        notes += labels.notes(names)
    np.save(folder / "labels.npy", numbers)
    return replace(table.found("text-table", bad, *notes), class_names=names)


def _starts_with_names(table: Table) -> bool:
    first, below = table.sample[0].cells[: table.width], table.headed()
    if [cell for cell in first if cell] == [str(at) for at in range(sum(map(bool, first)))]:
        return True  # as pandas names columns that have no names
    if not all(_NAME.fullmatch(cell) and not columns.is_number(cell) for cell in first):
        return False
    # A short text may look like a name, but its label comes again.
    return not any(cell in below.column(at) for at, cell in enumerate(first)) or (
        len({*map(simplified, first)} & (columns.TEXT_NAMES | columns.LABEL_NAMES)) > 1
    )


def _columns(table: Table, hints: Hints) -> tuple[int, int | None]:
    label = None
    if hints.label_key and not columns.is_unlabelled(hints):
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
