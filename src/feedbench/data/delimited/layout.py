"""Finds a table's delimiter, its width and where it starts, from the first lines of a text."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from feedbench.data import limits
from feedbench.data.delimited.tables import Dialect, Line, Row, Table, simplified, split_rows
from feedbench.data.text.decoding import TextFile
from feedbench.errors import FeedbenchError

_DELIMITERS = "\t|;,"  # a tie goes to the one that is rarest in prose
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _MOST_TITLE_LINES = 300, 1 << 20, 30
_NARROW = 8
IsHeader = Callable[[set[str]], bool]


class TooWide(FeedbenchError):
    pass


class _Attempt(NamedTuple):
    faults: tuple[int, ...]  # the gravest first
    delimiter: str
    rows: list[Row]
    regular: list[Row]  # those of the usual width


def table_in(text: TextFile, is_header: IsHeader) -> Table | None:
    """Returns the table under a header that `is_header` knows, or else the most regular one."""
    lines = _start_of(text)
    for delimiter in _DELIMITERS:
        for at, line in enumerate(lines[:_MOST_TITLE_LINES]):
            _, row = next(split_rows([line], Dialect(delimiter)))
            if row and len(row) > 1 and is_header(set(map(simplified, row))):
                return _table(text, lines[at:], delimiter, _filled(row)).headed()
    return _most_regular(text, lines)


def _most_regular(text: TextFile, lines: list[Line]) -> Table | None:
    splits = [split for each in _DELIMITERS if (split := _split(lines, each))]
    if not splits:
        return None
    _, delimiter, rows, regular = min(splits, key=lambda split: split.faults)
    width = max(_filled(row.cells) for row in regular)
    # With no header to mark the start, a line that is like the rows is a bad one and no title.
    above = regular[0].line - 1
    for row in reversed([row for row in rows if row.line <= above]):
        touches = row.line == above and len(row.cells) == width < _NARROW
        if touches or sum(map(bool, row.cells)) > max(1, width // _NARROW):
            above = row.line - 1
    return replace(_table(text, lines[regular[0].line - 1 :], delimiter, width), above=above)


def _split(lines: list[Line], delimiter: str) -> _Attempt | None:
    dialect = _dialect(lines, delimiter, 0)
    every = [Row(n, row or []) for n, row in split_rows(lines, dialect) if row is None or any(row)]
    if not (filled := [row for row in every if sum(map(bool, row.cells)) > 1]):
        return None
    ((width, _),) = Counter(len(row.cells) for row in filled).most_common(1)
    regular = [row for row in filled if len(row.cells) == width]
    quotes_left = sum("".join(row.cells).count('"') for row in every)
    as_in_prose = sum(text.count(f"{delimiter} ") for _, text in lines)
    return _Attempt(
        (len(every) - len(regular), quotes_left, as_in_prose), delimiter, every, regular
    )


def _table(text: TextFile, lines: list[Line], delimiter: str, width: int) -> Table:
    dialect = _dialect(lines, delimiter, width)
    return Table(text, dialect, _sample(lines, dialect), above=lines[0][0] - 1)


def _dialect(lines: list[Line], delimiter: str, width: int) -> Dialect:
    if delimiter != "\t" or all(
        '"' in text for _, text in lines[:_MOST_TITLE_LINES] if text.strip()
    ):
        return Dialect(delimiter, None, width)
    # Excel quotes a cell for its comma even where tabs are the delimiter.
    bare_comma = any("," in text and '"' not in text for _, text in lines)
    return Dialect(delimiter, '"\t' if bare_comma else '"\t,', width)


def _sample(lines: list[Line], dialect: Dialect) -> list[Row]:
    return [Row(line, row) for line, row in split_rows(lines, dialect) if row and any(row)]


def _filled(row: list[str]) -> int:
    return max(number for number, cell in enumerate(row, start=1) if cell)


def _start_of(text: TextFile) -> list[Line]:
    lines, size = [], 0
    for line in islice(text.lines(), _SAMPLE_LINES):
        if max(map(line[1].count, _DELIMITERS)) >= limits.COLUMNS:
            raise TooWide(
                f"{text.place(line[0])} has over {limits.COLUMNS:,} cells, the limit for a table. "
                "Save such rows with numpy.save."
            )
        lines.append(line)
        if (size := size + len(line[1])) > _SAMPLE_CHARACTERS and len(lines) > 3:
            break
    return lines
