"""A table of delimited text, and its rows."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import NamedTuple, Self

from feedbench.data.delimited import cells
from feedbench.data.found import Bad, Found
from feedbench.data.text.text_files import Text
from feedbench.errors import FeedbenchError
from feedbench.units import plural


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
        rows = (row.cells for row in self.sample if not any(row.cells[self.width :]))
        return [row[at] for row in rows if at < len(row) and row[at]]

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

    def rows_above(self) -> list[Bad]:
        """One line as full as a row is a title only if it reads as a sentence or a comment, or a
        blank line sets it off, and it has no cell of the rows below.
        """
        lines = dict(islice(self.text.lines(), self.above))
        above = cells.rows(lines.items(), self.dialect)
        full = {line: row for line, row in above if row and sum(map(bool, row)) >= self.width}
        is_title = len(full) == 1 and all(
            (re.search(r"^#|[,;|] ", lines[line]) or lines.get(line + 1, "").isspace())
            and not any(cell in self.column(at) for at, cell in enumerate(row))
            for line, row in full.items()
        )
        cause = "it is a row above the header, which belongs at the top"
        return [] if is_title else [Bad(self.text.place(line), cause) for line in full]

    def found(self, format: str, bad: Sequence[Bad], *notes: str) -> Found:
        passed = self.above - len(rows := self.rows_above())
        title = f"Passed over {plural(passed, 'line')} above the table in {self.text.file.name}."
        details = {"encoding": self.text.encoding, "delimiter": self.dialect.delimiter}
        return Found(
            format,
            bad=(*rows, *bad),
            notes=(*self.text.notes, *([title] if passed else []), *notes),
            details=details | {"header": self.header is not None},
        )

    def no_rows(self, bad: Sequence[Bad], what: str) -> FeedbenchError:
        way_on = f"Correct {bad[0].where}: {bad[0].cause}." if bad else "Add a row for each."
        return FeedbenchError(f"{self.text.file} lists no {what} that can be read. {way_on}")


def simplified(name: str) -> str:
    return re.sub(r"[\W_]", "", name.casefold())
