"""Hands a Table to Rich, in as many parts as it takes to keep every figure whole."""

from collections.abc import Sequence
from dataclasses import dataclass

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderResult
from rich.measure import Measurement
from rich.text import Text

from feedbench.report import wrapping
from feedbench.report.printable import encodable, plain
from feedbench.report.table import Table

_NAME_KEPT_WHOLE = 16  # a name this short is worth another part
_STYLES = {
    "good": "green",
    "doubtful": "yellow",
    "bad": "bold red",
    "minor": "dim",
    "major": "bold",
}
_ASCII_RULES = box.Box("    \n    \n -- \n    \n -- \n -- \n    \n    \n", ascii=True)


@dataclass
class _Name:
    """A cell that wraps at its punctuation, where Rich would only wrap at spaces."""

    text: Text

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        return Measurement(1, self.text.cell_len)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        lines = wrapping.lines(self.text.plain, options.max_width, wrapping.NAME)
        yield Text("\n".join(lines), self.text.style)


def fitted(table: Table, console: Console) -> list[rich.table.Table]:
    """Returns parts that each repeat the key columns, or none if not even those would fit."""
    cells = [
        [
            Text(encodable(plain(text), console.encoding), _STYLES.get(tone, ""))
            for text, tone in line.cells
        ]
        for line in table.lines
    ]

    def least(column: int) -> int:
        widest = max(line[column].cell_len for line in cells)
        widest = widest if table.are_figures[column] else min(widest, _NAME_KEPT_WHOLE)
        return max(widest, *map(cell_len, table.headings[column].split("\n")))

    def fits(part: Sequence[int]) -> bool:
        return sum(least(column) + table.gap for column in part) - table.gap <= console.width

    keys, others = list(range(table.keys)), range(table.keys, len(table.headings))
    parts = [keys]
    for column in others:
        if not fits([*parts[-1], column]):
            parts.append(keys)
        parts[-1] = [*parts[-1], column]
    return [_drawn(table, cells, part, console) for part in parts] if all(map(fits, parts)) else []


def as_sentences(table: Table) -> list[str]:
    """Returns each line as its headings and cells, for a terminal that is too narrow for it."""
    pairs = (zip(table.one_line_headings, line.cells, strict=True) for line in table.lines)
    return [
        "; ".join(f"{name} {cell.text}".strip() for name, cell in each if cell.text)
        for each in pairs
    ]


def _drawn(
    table: Table, cells: list[list[Text]], part: Sequence[int], console: Console
) -> rich.table.Table:
    rules = box.HORIZONTALS if console.encoding.startswith("utf") else _ASCII_RULES
    padding = (0, 0, 0, table.gap - 1)
    drawn = rich.table.Table(box=rules, show_edge=False, padding=padding, pad_edge=False)
    for column in part:
        heading, is_figure = Text(table.headings[column]), table.are_figures[column]
        drawn.add_column(heading, justify="right" if is_figure else "left", no_wrap=is_figure)

    def cell(text: Text, column: int) -> Text | _Name:
        if table.cuts_last and column == len(table.headings) - 1:
            text.no_wrap, text.overflow = True, "crop" if console.options.ascii_only else "ellipsis"
            return text
        return text if table.are_figures[column] else _Name(text)

    for number, (line, texts) in enumerate(zip(table.lines, cells, strict=True)):
        if number and line.group != table.lines[number - 1].group:
            drawn.add_section()
        drawn.add_row(*(cell(texts[each], each) for each in part), style=_STYLES.get(line.tone))
    return drawn
