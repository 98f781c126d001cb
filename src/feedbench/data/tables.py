"""A table of delimited text: its delimiter, where it starts, and its rows."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

from feedbench.data import cells
from feedbench.data.found import Bad, Found
from feedbench.data.text_files import Text
from feedbench.errors import FeedbenchError, plural

_DELIMITERS = "\t|;,"  # a tie goes to the one that is rarest in prose
_SAMPLE_LINES, _SAMPLE_CHARACTERS, _MOST_TITLE_LINES = 300, 1 << 20, 30
IsHeader = Callable[[set[str]], bool]


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Table:
    text: Text
    dialect: cells.Dialect
    sample: Sequence[Row]  # its first rows, below the header if it has one
    above: int = 0  # how many lines of title it has
    header: Row | None = None

    @property
    def width(self) -> int:
        return self.dialect.width

    @cached_property
    def names(self) -> list[str]:
        """Simplified. A column with no name has an empty one."""
        cells = self.header.cells if self.header else []
        return [*map(simplified, cells), *[""] * self.width][: self.width]

    def headed(self) -> Self:
        """With its first row taken as the header."""
        header, *rest = self.sample
        return replace(self, header=header, sample=rest, above=header.line - 1)

    def column(self, at: int) -> list[str]:
        """The filled cells of the sample."""
        return [row.cells[at] for row in self.sample if at < len(row.cells) and row.cells[at]]

    def title_of(self, at: int) -> str:
        return f"'{self.header.cells[at]}'" if self.header and self.names[at] else f"{at + 1}"

    def lines(self) -> Iterator[cells.Line]:
        """Those below the header."""
        return islice(self.text.lines(), self.header.line if self.header else self.above, None)

    def rows(
        self, bad: list[Bad], lines: Sequence[cells.Line] = ()
    ) -> Iterator[tuple[int, list[str]]]:
        """All of them, or those in `lines`, each as wide as the table. The rest join `bad`."""
        width, header = self.width, self.header.cells[: self.width] if self.header else None
        for line, row in cells.rows(lines or self.lines(), self.dialect):
            if row is None:
                bad.append(Bad(self.text.place(line), "its quotes do not pair up"))
            elif len(row) > width and any(row[width:]):
                cause = f"it has more than {width:,} cells; quote any that holds the delimiter"
                bad.append(Bad(self.text.place(line), cause))
            elif any(row):
                row = row if len(row) == width else [*row, *[""] * width][:width]
                if row != header:  # as it is again wherever files were joined
                    yield line, row

    def found(self, format: str, bad: Sequence[Bad], *notes: str) -> Found:
        title = (
            f"Passed over {plural(self.above, 'line')} above the table in {self.text.file.name}."
        )
        details = {"encoding": self.text.encoding, "delimiter": self.dialect.delimiter}
        return Found(
            format,
            bad=tuple(bad),
            notes=(*self.text.notes, *([title] if self.above else []), *notes),
            details=details | {"header": self.header is not None},
        )

    def no_rows(self, bad: Sequence[Bad], what: str) -> FeedbenchError:
        way_on = f"Correct {bad[0].where}: {bad[0].cause}." if bad else "Add a row for each."
        return FeedbenchError(f"{self.text.file} lists no {what} that can be read. {way_on}")


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())


def table_in(text: Text, is_header: IsHeader) -> Table | None:
    """The one under a header that `is_header` knows, or else the most regular one."""
    lines = _start_of(text)
    for delimiter in _DELIMITERS:
        for at, line in enumerate(lines[:_MOST_TITLE_LINES]):
            _, row = next(cells.rows([line], cells.Dialect(delimiter)))
            if row and len(row) > 1 and is_header(set(map(simplified, row))):
                return _table(text, lines[at:], delimiter, _filled(row)).headed()
    best, most = None, 0
    for delimiter in _DELIMITERS:
        rows = _sample(lines, _dialect(lines, delimiter, 0))
        widths = Counter(len(row.cells) for row in rows if sum(map(bool, row.cells)) > 1)
        for width, count in widths.most_common(1):
            if count > most:
                best, most = (delimiter, rows, width), count
    if best is None:
        return None
    delimiter, rows, width = best
    regular = [row for row in rows if len(row.cells) == width and sum(map(bool, row.cells)) > 1]
    width = max(_filled(row.cells) for row in regular)
    # With no header to mark the start, a line of several cells is a bad row and not a title.
    rowlike = (row for row in rows if sum(map(bool, row.cells)) > max(1, width // 8))
    above = min(regular[0].line, next(rowlike, regular[0]).line) - 1
    return replace(_table(text, lines[regular[0].line - 1 :], delimiter, width), above=above)


def _table(text: Text, lines: list[cells.Line], delimiter: str, width: int) -> Table:
    dialect = _dialect(lines, delimiter, width)
    return Table(text, dialect, _sample(lines, dialect), above=lines[0][0] - 1)


def _dialect(lines: list[cells.Line], delimiter: str, width: int) -> cells.Dialect:
    if delimiter != "\t" or all(
        '"' in text for _, text in lines[:_MOST_TITLE_LINES] if text.strip()
    ):
        return cells.Dialect(delimiter, None, width)
    # Excel quotes a cell for its comma even where tabs are the delimiter.
    bare_comma = any("," in text and '"' not in text for _, text in lines)
    return cells.Dialect(delimiter, '"\t' if bare_comma else '"\t,', width)


def _sample(lines: list[cells.Line], dialect: cells.Dialect) -> list[Row]:
    return [Row(line, row) for line, row in cells.rows(lines, dialect) if row and any(row)]


def _filled(row: list[str]) -> int:
    return max(number for number, cell in enumerate(row, start=1) if cell)


def _start_of(text: Text) -> list[cells.Line]:
    lines, size = [], 0
    for line in islice(text.lines(), _SAMPLE_LINES):
        lines.append(line)
        if (size := size + len(line[1])) > _SAMPLE_CHARACTERS and len(lines) > 3:
            break
    return lines
