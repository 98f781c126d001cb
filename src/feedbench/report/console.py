"""Where a report is printed, and how its text is wrapped."""

import textwrap

from rich.console import Console
from rich.text import Text

from feedbench.report.table import WIDTH


def results_console() -> Console:
    """On stdout, and no wider than the tables."""
    console = Console(highlight=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def print_wrapped(console: Console, text: str, style: str = "", indent: str = "") -> None:
    wrapped = textwrap.fill(text, console.width, subsequent_indent=indent, break_on_hyphens=False)
    console.print(Text(wrapped, style), soft_wrap=True)
