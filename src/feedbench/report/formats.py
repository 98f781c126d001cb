"""The formats of a report's file, each with its renderer."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from feedbench.errors import FeedbenchError
from feedbench.report import csv, drawing, html, markdown
from feedbench.report.page import Page


class ReportFormat(NamedTuple):
    name: str  # for messages
    looks: bytes  # a pattern for its files, by which an earlier report is told from a user's file
    render: Callable[[Page], str] | None = None  # None for a picture, which Matplotlib encodes


_FIRST_COLUMNS = (
    rb"pipeline,gpus,workload|pipeline,kind,verdict|workload,framework,device|rank,world,pid"
    rb"|rank,device,name|path,format,kind|prefix,state,problem|name,kind,verdict"
)
FORMATS = {
    "html": ReportFormat("a feedbench page", rb"<!doctype html>.*<title>feedbench ", html.whole),
    "md": ReportFormat("a feedbench report in Markdown", rb"### feedbench ", markdown.whole),
    "csv": ReportFormat("a feedbench report in CSV", rb"(%b)," % _FIRST_COLUMNS, csv.as_csv),
    "png": ReportFormat("a plot in PNG", rb"\x89PNG.*Matplotlib"),
    "svg": ReportFormat("a plot in SVG", rb"<\?xml.*<svg.*Matplotlib"),
    "pdf": ReportFormat("a plot in PDF", rb"%PDF.*Matplotlib"),
}
NAMES = tuple(FORMATS)
PICTURES = tuple(name for name in NAMES if not FORMATS[name].render)


def contents(page: Page, format: str) -> bytes:
    if render := FORMATS[format].render:
        return render(page).encode()
    return drawing.encoded(drawing.picture(page), format)


def by_suffix(path: Path, known: tuple[str, ...] = NAMES) -> str:
    """Returns the format that a file's name asks for."""
    suffix = path.suffix[1:].lower()
    if (format := {"htm": "html", "markdown": "md"}.get(suffix, suffix)) not in known:
        *others, last = (f".{name}" for name in known)
        raise FeedbenchError(
            f"Cannot write {path}. End its name with {', '.join(others)} or {last}."
        )
    return format
