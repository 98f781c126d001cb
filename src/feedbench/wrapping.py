"""Wraps plain text that is printed without Rich."""

import shutil
import sys
import textwrap

_WIDEST = 100


def stdout_width() -> int:
    return min(_WIDEST, shutil.get_terminal_size().columns) if sys.stdout.isatty() else _WIDEST


def wrapped(text: str, width: int, first: str = "", rest: str = "") -> str:
    """Paths and options stay whole, so that they can be copied."""
    wrapper = textwrap.TextWrapper(
        width, first, rest, break_long_words=False, break_on_hyphens=False
    )
    return wrapper.fill(text)
