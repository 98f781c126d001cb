"""The formats of a report's file, each with its renderer."""

from pathlib import Path

from feedbench.errors import FeedbenchError
from feedbench.report import csv, drawing, html, markdown
from feedbench.report.page import Page

_TEXTS = {"html": html.whole, "md": markdown.whole, "csv": csv.as_csv}
PICTURES = ("png", "svg", "pdf")
NAMES = (*_TEXTS, *PICTURES)


def contents(page: Page, format: str) -> bytes:
    if format in PICTURES:
        return drawing.encoded(drawing.picture(page), format)
    return _TEXTS[format](page).encode()


def by_suffix(path: Path, known: tuple[str, ...] = NAMES) -> str:
    """Returns the format that a file's name asks for."""
    suffix = path.suffix[1:].lower()
    if (format := {"htm": "html", "markdown": "md"}.get(suffix, suffix)) not in known:
        *others, last = (f".{name}" for name in known)
        raise FeedbenchError(
            f"Cannot write {path}. End its name with {', '.join(others)} or {last}."
        )
    return format
