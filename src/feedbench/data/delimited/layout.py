"""Finds a table's delimiter, its width and where it starts, from the first lines of a text."""

from collections.abc import Callable
from itertools import islice
from statistics import mode

from feedbench.data import limits
from feedbench.data.delimited.tables import Dialect, Line, Row, Table, simplified, split_rows
from feedbench.data.text.decoding import TextFile
from feedbench.errors import FeedbenchError

_DELIMITERS = "\t|;,"  # a tie goes to the one that is rarest in prose
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _MOST_TITLE_LINES = 300, 1 << 20, 30
_NARROW = 8


class TooWide(FeedbenchError):
    """Is raised for a line with more cells than a table may have."""


def table_in(text: TextFile, is_header: Callable[[set[str]], bool]) -> Table | None:
    """Returns the table under a header that `is_header` knows, or else the most regular one."""
    lines = _start_of(text)
    for delimiter in _DELIMITERS:
        for at, line in enumerate(lines[:_MOST_TITLE_LINES]):
            _, row = next(split_rows([line], Dialect(delimiter)))
            if row and len(row) > 1 and is_header(set(map(simplified, row))):
                return _table(text, lines[at:], delimiter, _filled(row), at).headed()
    return _most_regular(text, lines)


def _most_regular(text: TextFile, lines: list[Line]) -> Table | None:
    attempts = []
    for delimiter in _DELIMITERS:
        split = split_rows(lines, _dialect(lines, delimiter, 0))
        rows = [Row(line, row or []) for line, row in split if row is None or any(row)]
        if filled := [row for row in rows if sum(map(bool, row.cells)) > 1]:
            usual_width = mode(len(row.cells) for row in filled)
            regular = [row for row in filled if len(row.cells) == usual_width]
            quotes_left = sum("".join(row.cells).count('"') for row in rows)
            as_in_prose = sum(line.count(f"{delimiter} ") for _, line in lines)
            faults = (len(rows) - len(regular), quotes_left, as_in_prose)  # the gravest first
            attempts.append((faults, delimiter, rows, regular))
    if not attempts:
        return None
    _, delimiter, rows, regular = min(attempts, key=lambda attempt: attempt[0])
    width = max(_filled(row.cells) for row in regular)
    # With no header to mark the start, a line that is like the rows is a bad one and no title.
    above = regular[0].line - 1
    for row in reversed([row for row in rows if row.line <= above]):
        touches = row.line == above and len(row.cells) == width < _NARROW
        if touches or sum(map(bool, row.cells)) > max(1, width // _NARROW):
            above = row.line - 1
    return _table(text, lines[regular[0].line - 1 :], delimiter, width, above)


def _table(text: TextFile, lines: list[Line], delimiter: str, width: int, above: int) -> Table:
    dialect = _dialect(lines, delimiter, width)
    sample = [Row(line, row) for line, row in split_rows(lines, dialect) if row and any(row)]
    return Table(text, dialect, sample, above)


def _dialect(lines: list[Line], delimiter: str, width: int) -> Dialect:
    always_quotes = all('"' in text for _, text in lines[:_MOST_TITLE_LINES] if text.strip())
    if delimiter != "\t" or always_quotes:
        return Dialect(delimiter, None, width)
    # Excel quotes a cell for its comma even where tabs are the delimiter.
    bare_comma = any("," in text and '"' not in text for _, text in lines)
    return Dialect(delimiter, '"\t' if bare_comma else '"\t,', width)


def _filled(row: list[str]) -> int:
    """Returns a row's width without the empty cells at its end."""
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
