"""A Table holds headings and cells as plain text. Each renderer lays it out in its own way."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self, TypeVar

Tone = Literal["", "good", "doubtful", "bad", "minor", "major"]
_Item = TypeVar("_Item")


class Cell(NamedTuple):
    text: str
    tone: Tone = ""


# A heading, with a newline where a terminal should break it, and the cell for an item.
Column = tuple[str, Callable[[_Item], str | Cell]]


class Line(NamedTuple):
    """One row of a table. A terminal draws a rule between lines of different groups."""

    cells: Sequence[Cell]
    tone: Tone = ""
    group: object = None

    @classmethod
    def of(cls, cells: Iterable[str | Cell], tone: Tone = "", group: object = None) -> Self:
        return cls([Cell(each) if isinstance(each, str) else each for each in cells], tone, group)


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    are_figures: Sequence[bool]
    lines: Sequence[Line]
    keys: int = 1  # how many of the first columns tell the lines apart
    gap: int = 1  # between columns, in a terminal
    cuts_last: bool = False  # whether a terminal may cut the names in the last column short

    @classmethod
    def of(
        cls,
        items: Iterable[_Item],
        names: Sequence[Column[_Item]],
        figures: Sequence[Column[_Item]],
        *,
        keys: int = 1,
        gap: int = 1,
        tone: Callable[[_Item], Tone] = lambda _: "",
        group: Callable[[_Item], object] = lambda _: None,
    ) -> Self:
        """Returns a table with a line for each item: its names, and then its figures."""
        columns = [*names, *figures]
        lines = [
            Line.of((cell(item) for _, cell in columns), tone(item), group(item)) for item in items
        ]
        are_figures = [False] * len(names) + [True] * len(figures)
        return cls([heading for heading, _ in columns], are_figures, lines, keys, gap)

    @property
    def one_line_headings(self) -> list[str]:
        return [" ".join(re.sub(r"(?<=-)\n|\n(?=/)", "", each).split()) for each in self.headings]
