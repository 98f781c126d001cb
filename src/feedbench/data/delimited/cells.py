"""Lines split into rows of cells, so that one stray quote never swallows the rows after it."""

import csv
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from feedbench.data import limits

Line = tuple[int, str]
_MOST_LINES_IN_A_ROW = 10_000


class Dialect(NamedTuple):
    delimiter: str
    # Many TSV writers never quote. So a row's quotes are part of its text unless a cell holds one
    # of these characters, which are the reasons to quote. With None, quotes always enclose cells.
    quoted_for: str | None = None
    width: int = 0  # if it is known


def rows(lines: Iterable[Line], dialect: Dialect) -> Iterator[tuple[int, list[str] | None]]:
    """Each with the number of its first line. A row whose quotes do not pair up is None."""
    csv.field_size_limit(max(csv.field_size_limit(), limits.RECORD_BYTES))
    unread = iter(lines)
    put_back: list[Line] = []

    def following(taken: list[Line]) -> Iterator[str]:
        yield taken[0][1]
        while len(taken) < _MOST_LINES_IN_A_ROW:
            if not (line := put_back.pop() if put_back else next(unread, None)):
                return
            taken.append(line)
            yield line[1]

    while line := put_back.pop() if put_back else next(unread, None):
        number, text = line
        cells = None
        if '"' in text:
            taken = [line]
            cells = _quoted(following(taken), dialect.delimiter)
            if cells is None and len(taken) == 1:
                cells = _padded(text, dialect.delimiter)
            if cells is None or _quotes_are_text(cells, taken, dialect):
                cells = None
                put_back += reversed(taken[1:])
                if dialect.delimiter != "\t":
                    yield number, None
                    continue
        yield number, list(map(str.strip, cells or text.split(dialect.delimiter)))


def _quoted(lines: Iterable[str], delimiter: str) -> list[str] | None:
    try:
        return next(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return None


def _padded(line: str, delimiter: str) -> list[str] | None:
    """The csv module allows no space after a closing quote."""
    return _quoted([re.sub(f'" +(?=[{delimiter}]|$)', '"', line)], delimiter)


def _quotes_are_text(cells: list[str], taken: list[Line], dialect: Dialect) -> bool:
    if dialect.quoted_for is None:
        return False
    if len(taken) > 1:
        # One row opens a quotation and a later one closes it.
        whole = max(1, dialect.width - 1)
        return all(text.count("\t") >= whole for _, text in (taken[0], taken[-1]))
    enclosed = (cell for cell in cells if '"' + cell.replace('"', '""') + '"' in taken[0][1])
    return not any(reason in cell for cell in enclosed for reason in dialect.quoted_for)
