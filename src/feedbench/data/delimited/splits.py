"""Keeps the training rows of a CSV that holds several splits."""

from collections.abc import Container, Iterator
from dataclasses import replace

from feedbench.data.delimited import roles
from feedbench.data.delimited.tables import Table
from feedbench.data.files import listing


def column(table: Table, taken: Container[int | None]) -> int | None:
    """Returns the column that says which split each row is in, if there is one."""
    free = [at for at in range(table.width) if at not in taken]
    named = [at for at in free if roles.is_named_as_splits(table.names[at])]
    return next(iter([at for at in free if roles.holds_splits(table.column(at))] or named), None)


def named_in(cell: str) -> str:
    """Returns the first folder in a path that is named as a split, or else the whole cell."""
    return next(filter(listing.is_split, cell.replace("\\", "/").split("/")[:-1]), cell)


def training_rows(
    table: Table, at: int | None, notes: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that a column gives to training, or all if it holds none out."""
    cells = (named_in(row[at or 0]) for _, row in replace(table).rows())
    if at is None or not (kept := roles.training_values(table.names[at], cells)):
        yield from table.rows()
        return
    notes.append(f"Read only the rows that column {table.title_of(at)} gives to training.")
    for line, row in table.rows():
        if named_in(row[at]) in kept:
            yield line, row
        elif not row[at]:
            table.reject(line, "it names no split")
