"""A Page is what a report says, apart from its format. Every string in it is plain text."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import rich.table

Record = dict[str, Any]


@dataclass(frozen=True)
class Paragraph:
    text: str


@dataclass(frozen=True)
class Bullets:
    items: Sequence[str]


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Code:
    text: str


@dataclass(frozen=True)
class Finding:
    title: str
    evidence: str
    fix: str
    side_effects: str = ""


@dataclass(frozen=True)
class Table:
    headings: Sequence[str]
    are_figures: Sequence[bool]
    rows: Sequence[Sequence[str]]

    @classmethod
    def of(cls, table: rich.table.Table) -> Self:
        """From the terminal's, so that a page shows the very same figures."""
        columns = table.columns
        headings = [
            str(each.header).replace("-\n", "-").replace("\n/", "/").replace("\n", " ")
            for each in columns
        ]
        rows = zip(*(map(str, column.cells) for column in columns), strict=True)
        return cls(headings, [column.justify == "right" for column in columns], list(rows))


@dataclass(frozen=True)
class Chart:
    title: str
    draw: Callable[[Any], float | None]  # on Matplotlib's axes; it may give its own `inches`
    inches: float = 2.7  # of height, without its legend
    caption: str = ""
    is_wide: bool = False


Block = Paragraph | Bullets | Facts | Code | Finding | Table | Chart


@dataclass(frozen=True)
class Section:
    title: str
    blocks: Sequence[Block]
    is_key: bool = False  # the others are left out of a notebook, and folded in a pull request


@dataclass(frozen=True)
class Page:
    title: str
    conclusion: Sequence[str]
    sections: Sequence[Section]
    caution: str = ""  # what must go with the figures everywhere, such as that GPUs are emulated
    setting: str = ""
    records: Sequence[Record] = ()  # for CSV and pandas
    pictured: Sequence[Chart] = field(default_factory=list)  # if not all of the charts

    def filled_sections(self) -> Iterator[Section]:
        for section in self.sections:
            if blocks := [block for block in section.blocks if not _is_empty(block)]:
                yield Section(section.title, blocks, section.is_key)

    def charts(self) -> list[Chart]:
        blocks = (block for section in self.sections for block in section.blocks)
        return list(self.pictured) or [block for block in blocks if isinstance(block, Chart)]


def _is_empty(block: Block) -> bool:
    match block:
        case Bullets(items=parts) | Table(rows=parts):
            return not parts
        case Paragraph(text=text):
            return not text
    return False


def plain_keys(keys: Record) -> Record:
    """Those that fit in a cell. A dict of such values gives a column for each."""
    flat: Record = {}
    for key, value in keys.items():
        if isinstance(value, dict):
            flat |= {f"{key}.{inner}": each for inner, each in plain_keys(value).items()}
        elif not isinstance(value, list):
            flat[key] = value
    return flat
