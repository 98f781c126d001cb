"""Splits delimited text into a table's rows, so that a stray quote never swallows the rest."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, Self

from feedbench.data import limits
from feedbench.data.found import Bad, Metadata
from feedbench.data.text.decoding import TextFile
from feedbench.errors import FeedbenchError
from feedbench.units import plural

Line = tuple[int, str]
_MOST_LINES_IN_A_ROW = 10_000


class Dialect(NamedTuple):
    delimiter: str
    # Many TSV writers never quote. So a row's quotes are part of its text unless a cell holds one
    # of these characters, which are the reasons to quote. With None, quotes always enclose cells.
    quoted_for: str | None = None
    width: int = 0  # if it is known


def split_rows(lines: Iterable[Line], dialect: Dialect) -> Iterator[tuple[int, list[str] | None]]:
    """Yields each row's first line number and its cells, or None if its quotes do not pair up."""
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
            if cells is None and len(taken) == 1:  # csv refuses spaces after a closing quote
                unpadded = re.sub(f'" +(?=[{dialect.delimiter}]|$)', '"', text)
                cells = _quoted([unpadded], dialect.delimiter)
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


def _quotes_are_text(cells: list[str], taken: list[Line], dialect: Dialect) -> bool:
    if dialect.quoted_for is None:
        return False
    if len(taken) > 1:
        # One row opens a quotation and a later one closes it.
        whole = max(1, dialect.width - 1)
        return all(text.count("\t") >= whole for _, text in (taken[0], taken[-1]))
    enclosed = (cell for cell in cells if '"' + cell.replace('"', '""') + '"' in taken[0][1])
    return not any(reason in cell for cell in enclosed for reason in dialect.quoted_for)


class Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Table:
    """Holds a table's layout and first rows, and gathers the bad rows as the rest is read."""

    text: TextFile
    dialect: Dialect
    sample: Sequence[Row]  # its first rows, below the header if it has one
    above: int = 0  # how many lines of title it has
    header: Row | None = None
    bad: list[Bad] = field(default_factory=list, init=False)

    @property
    def width(self) -> int:
        return self.dialect.width

    @cached_property
    def names(self) -> list[str]:
        """Returns the columns' names, simplified. A column with no name has an empty one."""
        cells = self.header.cells if self.header else []
        return [*map(simplified, cells), *[""] * self.width][: self.width]

    def headed(self) -> Self:
        """Returns the table with its first row taken as the header."""
        header, *rest = self.sample
        return replace(self, header=header, sample=rest, above=header.line - 1)

    def column(self, at: int) -> list[str]:
        """Returns a column's filled cells in the first rows."""
        rows = (row.cells for row in self.sample if not any(row.cells[self.width :]))
        return [row[at] for row in rows if at < len(row) and row[at]]

    def title_of(self, at: int) -> str:
        return f"'{self.header.cells[at]}'" if self.header and self.names[at] else f"{at + 1}"

    def lines(self) -> Iterator[Line]:
        """Yields the lines below the header."""
        return islice(self.text.lines(), self.header.line if self.header else self.above, None)

    def reject(self, line: int, cause: str) -> None:
        self.bad.append(Bad(self.text.place(line), cause))

    def rows(self, lines: Sequence[Line] = ()) -> Iterator[tuple[int, list[str]]]:
        """Yields all rows, or those in `lines`, each as wide as the table. It rejects bad ones."""
        width, header = self.width, self.header.cells[: self.width] if self.header else None
        too_wide = f"it has more than {width:,} cells; quote any that holds the delimiter"
        for line, row in split_rows(lines or self.lines(), self.dialect):
            if row is None:
                self.reject(line, "its quotes do not pair up")
            elif len(row) > width and any(row[width:]):
                self.reject(line, too_wide)
            elif any(row):
                row = row if len(row) == width else [*row, *[""] * width][:width]
                if row != header:  # as it is again wherever files were joined
                    yield line, row

    def _rows_above(self) -> list[Bad]:
        """Returns the lines above the header that are misplaced rows, and no title.

        One line as full as a row is a title only if it reads as a sentence or a comment, or a blank
        line sets it off, and it has no cell of the rows below.
        """
        lines = dict(islice(self.text.lines(), self.above))
        above = split_rows(lines.items(), self.dialect)
        full = {line: row for line, row in above if row and sum(map(bool, row)) >= self.width}
        is_title = len(full) == 1 and all(
            (re.search(r"^#|[,;|] ", lines[line]) or lines.get(line + 1, "").isspace())
            and not any(cell in self.column(at) for at, cell in enumerate(row))
            for line, row in full.items()
        )
        cause = "it is a row above the header, which belongs at the top"
        return [] if is_title else [Bad(self.text.place(line), cause) for line in full]

    def metadata(self, format: str, notes: Sequence[str], **details: Any) -> Metadata:
        """Returns what was found in the table, once its rows have been read."""
        passed = self.above - len(misplaced := self._rows_above())
        title = f"Passed over {plural(passed, 'line')} above the table in {self.text.file.name}."
        layout = {"encoding": self.text.encoding, "delimiter": self.dialect.delimiter}
        return Metadata(
            format,
            bad=(*misplaced, *self.bad),
            notes=(*self.text.notes, *([title] if passed else []), *notes),
            details={**layout, "header": self.header is not None, **details},
        )

    def no_rows(self, what: str) -> FeedbenchError:
        bad = self.bad
        way_on = f"Correct {bad[0].where}: {bad[0].cause}." if bad else "Add a row for each."
        return FeedbenchError(f"{self.text.file} lists no {what} that can be read. {way_on}")


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
