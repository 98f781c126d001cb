"""Where a report is printed. All that goes through here stays text, and fits the width."""

import os
import re
import textwrap

from rich.console import Console
from rich.table import Table
from rich.text import Text

from feedbench.report.fitted_table import fitted, name_in_lines
from feedbench.report.printable import encodable, plain_lines, plain_paragraph


class _Results(Console):
    def on_broken_pipe(self) -> None:
        """A reader such as `head` has had enough, which is no reason to change the exit status."""
        self.quiet = True
        with open(os.devnull, "wb") as nowhere:  # noqa: PTH123
            os.dup2(nowhere.fileno(), self.file.fileno())  # or the flush at exit would fail too


def results_console() -> Console:
    """On stdout, and no wider than the tables."""
    console = _Results(highlight=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def print_wrapped(console: Console, text: str, style: str = "", indent: str = "") -> None:
    shown = encodable(plain_paragraph(text), console.encoding)
    room = max(1, console.width - len(indent))
    # A word that no line can hold, such as a path, is broken at its punctuation.
    shown = re.sub(
        rf"\S{{{room + 1},}}", lambda word: " ".join(name_in_lines(word[0], room)), shown
    )
    wrapped = textwrap.fill(shown, console.width, subsequent_indent=indent, break_on_hyphens=False)
    console.print(Text(wrapped, style), soft_wrap=True)


def print_unwrapped(console: Console, text: str) -> None:
    """For paths and code, which must be whole to be copied."""
    console.print(Text(encodable(plain_lines(text), console.encoding)), soft_wrap=True)


def print_table(console: Console, table: Table, keys: int | None = 1) -> None:
    """The first `keys` columns say what a row is. With None, a row is never divided."""
    for number, part in enumerate(fitted(table, keys, console.width, console.encoding)):
        if number:
            console.print()
        console.print(part)


WIDTH = 100
