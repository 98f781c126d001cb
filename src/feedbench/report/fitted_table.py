"""Fits a table to a width without losing a figure, which rich would cut short.

Long names wrap at their punctuation. If that is not enough, the figures are divided among several
tables that repeat the key columns. Failing that too, each row becomes a paragraph.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from rich import box
from rich.cells import cell_len, chop_cells
from rich.table import Column, Table
from rich.text import Text

from feedbench.report.printable import encodable, plain

_NAME_KEPT_WHOLE = 16  # a name this short is worth another table
_NARROWEST_NAME = 8
_ASCII_RULES = box.Box("    \n    \n -- \n    \n -- \n -- \n    \n    \n", ascii=True)


@dataclass
class _Column:
    heading: str
    cells: list[Text]
    is_figure: bool

    def width(self, longest_name: int) -> int:
        heading = max(map(cell_len, self.heading.split("\n")))
        widest = max((cell.cell_len for cell in self.cells), default=0)
        return max(heading, widest if self.is_figure else min(widest, longest_name))


@dataclass
class _Room:
    width: int
    gap: int  # between two columns

    def holds(self, columns: Sequence[_Column], longest_name: int) -> bool:
        widths = [column.width(longest_name) for column in columns]
        return sum(widths) + self.gap * (len(widths) - 1) <= self.width


def fitted(table: Table, keys: int | None, width: int, encoding: str) -> list[Table | Text]:
    columns = [_column(column, encoding) for column in table.columns]
    room = _Room(width, gap=1 + table.padding[3])
    names, figures = (columns, []) if keys is None else (columns[:keys], columns[keys:])
    narrowest = _NAME_KEPT_WHOLE if keys is None else _NARROWEST_NAME
    for longest_name in range(_NAME_KEPT_WHOLE, narrowest - 1, -1):
        parts = _divided(names, figures, room, longest_name)
        if all(room.holds(part, longest_name) for part in parts):
            return [_drawn(table, part, room, encoding) for part in parts]
    return [Text("\n".join(_paragraphs(columns, width)))]


def _column(column: Column, encoding: str) -> _Column:
    cells = [
        Text(encodable(plain(str(cell)), encoding), cell.style if isinstance(cell, Text) else "")
        for cell in column.cells
    ]
    heading = "\n".join(
        line.rjust(column.min_width or 0) for line in str(column.header).split("\n")
    )
    return _Column(heading, cells, is_figure=column.justify == "right")


def _divided(
    names: list[_Column], figures: list[_Column], room: _Room, longest_name: int
) -> list[list[_Column]]:
    parts = [names + figures[:1]]
    for figure in figures[1:]:
        if not room.holds([*parts[-1], figure], longest_name):
            parts.append([*names])
        parts[-1].append(figure)
    return parts


def _drawn(whole: Table, columns: list[_Column], room: _Room, encoding: str) -> Table:
    longest_name = next(n for n in range(room.width, 0, -1) if room.holds(columns, n))
    rules = whole.box if encoding.startswith("utf") else _ASCII_RULES
    table = Table(box=rules, show_edge=False, padding=whole.padding, pad_edge=False)
    for column in columns:
        table.add_column(Text(column.heading), justify="right" if column.is_figure else "left")
    for number, row in enumerate(whole.rows):
        cells = (_cell(column, number, longest_name) for column in columns)
        table.add_row(*cells, style=row.style, end_section=row.end_section)
    return table


def _cell(column: _Column, row: int, longest_name: int) -> Text:
    cell = column.cells[row]
    return Text("\n".join(name_in_lines(cell.plain, column.width(longest_name))), cell.style)


def name_in_lines(name: str, width: int) -> list[str]:
    return _filled(re.split(r"(?<=[:/ ])", name), width)


def _paragraphs(columns: list[_Column], width: int) -> Iterator[str]:
    for cells in zip(*(column.cells for column in columns), strict=True):
        facts = [
            f"{' '.join(column.heading.split())} {cell.plain}".strip()
            for column, cell in zip(columns, cells, strict=True)
            if cell.plain
        ]
        pieces = [f"{fact}; " for fact in facts[:-1]] + facts[-1:]
        for number, line in enumerate(_filled(pieces, width - 2)):
            yield f"{'  ' if number else '- '}{line}"


def _filled(pieces: Iterable[str], width: int) -> list[str]:
    """A piece is broken only if it is longer than a line."""
    lines = [""]
    for piece in pieces:
        for part in _broken(piece, width):
            if lines[-1] and cell_len(lines[-1] + part.rstrip()) > width:
                lines.append("")
            lines[-1] += part
    return [line.rstrip() for line in lines]


def _broken(piece: str, width: int) -> Iterator[str]:
    if cell_len(piece.rstrip()) <= width:
        yield piece
        return
    for word in re.split(r"(?<=[_= ])|(?<=,)(?!\d)", piece):
        yield from [word] if cell_len(word.rstrip()) <= width else chop_cells(word, max(width, 2))
