"""Breaks text into lines. It counts a terminal's cells, where textwrap would count characters."""

import re
from collections.abc import Iterator, Sequence

from rich.cells import cell_len

# Each kind of text has its places to break, the best first. The next is used only in a piece that
# is still wider than a line.
NAME = (r"(?<=[:/ ])", r"(?<=[_=])|(?<=\w-)|(?<=,)(?!\d)", "")
PROSE = (r"(?<= )(?! )", *NAME)
ROW = (r"(?<=; )", *PROSE)  # a figure stays with its heading
FACT = (r"(?<= )(?![ (])",)  # a count stays with the name before it, and a path stays whole


def lines(
    text: str, width: int, breaks: Sequence[str], start: str = "", indent: str = ""
) -> list[str]:
    """Returns the text in lines. The first begins with `start`, and the others with `indent`."""
    filled = [start]
    for piece in _pieces(text, width - len(indent), breaks):
        if filled != [start] and cell_len(filled[-1] + piece.rstrip()) > width:
            filled.append(indent)
        filled[-1] += piece
    return [line.rstrip() for line in filled]


def _pieces(text: str, room: int, breaks: Sequence[str]) -> Iterator[str]:
    if not breaks or cell_len(text.rstrip()) <= room:
        yield text
        return
    for part in filter(None, re.split(breaks[0], text)):
        yield from _pieces(part, room, breaks[1:])
