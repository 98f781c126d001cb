"""Tells whether a table of text starts with a header. A row is never dropped on a guess."""

import re
from collections.abc import Callable
from dataclasses import replace
from itertools import takewhile

from feedbench.data.delimited import columns, label_cells
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import labels
from feedbench.data.found import Hints
from feedbench.errors import FeedbenchError

_NAME = re.compile(r"#? ?(\w+([ :./(-]+\w+){0,3}[):?]?)?")
_ROWS_SEEN = 4  # a title can have as many cells as a row, so a header need not come first


def is_evident(table: Table) -> bool:
    """Whether the first row has a usual name of a column, or a name above numbers, and has no
    cell that comes again below.
    """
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
        are_texts = columns.holds_words(cells) or not cells or not labels.repeat(cells)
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


def require_none(table: Table, hints: Hints, is_alone: Callable[[list[str]], bool] | None) -> None:
    """`is_alone` says whether no other row has a row's label, if there are labels."""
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
    """A column under the first row, without that row where it comes again in joined files."""
    rows = [row for row in table.sample if row.cells != table.sample[0].cells]
    return replace(table, sample=rows).column(at)


def _may_be_names(cells: list[str]) -> bool:
    are_names = all(_NAME.fullmatch(cell) and not columns.is_number(cell) for cell in cells)
    return are_names and sum(map(bool, cells)) > 1
