"""From any result to the contents of a report."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from feedbench.commands.ceiling import page as of_ceiling
from feedbench.commands.compare import page as of_comparison
from feedbench.commands.data.info import of_files
from feedbench.commands.profile import page as of_profile
from feedbench.commands.trace import page as of_trace
from feedbench.commands.tune import page as of_tuning
from feedbench.errors import FeedbenchError
from feedbench.report import csv, drawing, html, markdown, masking
from feedbench.report.page import Page
from feedbench.report.stored import AnyResult

_PAGES: dict[str, Callable[[Any], Page]] = {
    "compare": of_comparison.page,
    "cache": of_comparison.page,
    "profile": of_profile.page,
    "trace": of_trace.page,
    "tune": of_tuning.page,
    "ceiling": of_ceiling.page,
    "data info": of_files.of_data,
    "cache inspect": of_files.of_cache,
}
_TEXTS = {"html": html.whole, "md": markdown.whole, "csv": csv.as_csv}
PICTURES = ("png", "svg", "pdf")
NAMES = (*_TEXTS, *PICTURES)


def page_of(result: AnyResult) -> Page:
    return _PAGES[result.command](masking.of_result(result))


def contents(result: AnyResult, format: str) -> bytes:
    if format in PICTURES:
        return drawing.encoded(figure(result), format)
    return _TEXTS[format](page_of(result)).encode()


def figure(result: AnyResult) -> Any:
    if not (page := page_of(result)).charts():
        raise FeedbenchError(
            "This result has no figures to draw. Its HTML report says what it has."
        )
    return drawing.picture(page)


def by_suffix(path: Path, known: tuple[str, ...] = NAMES) -> str:
    """The format that a file's name asks for."""
    suffix = path.suffix[1:].lower()
    if (format := {"htm": "html", "markdown": "md"}.get(suffix, suffix)) not in known:
        *others, last = (f".{name}" for name in known)
        raise FeedbenchError(
            f"Cannot write {path}. End its name with {', '.join(others)} or {last}."
        )
    return format
