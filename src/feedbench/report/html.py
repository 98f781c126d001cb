"""Renders a Page as one HTML file, which fetches nothing and runs no script."""

import secrets
from itertools import count, groupby
from typing import Any

import jinja2
from markupsafe import Markup

from feedbench.report import drawing
from feedbench.report.page import Chart, Page, Section
from feedbench.report.printable import plain_lines


def whole(page: Page) -> str:
    return _rendered("page.html", page, list(page.filled_sections()), salt="")


def for_notebook(page: Page) -> str:
    sections = [section for section in page.filled_sections() if section.is_key]
    return _rendered("body.html", page, sections, salt=secrets.token_hex(4))


def _rendered(template: str, page: Page, sections: list[Section], salt: str) -> str:
    numbers = count()

    def svg(chart: Chart, *, wide: bool) -> Markup:
        inches = drawing.WIDE if wide else drawing.NARROW
        return Markup(drawing.svg(chart, inches, f"{salt}{next(numbers)}"))

    def runs_of_a_kind(section: Section) -> list[tuple[str, list[Any]]]:
        runs = groupby(section.blocks, key=lambda block: type(block).__name__)
        return [(kind, list(blocks)) for kind, blocks in runs]

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template(template).render(
        page=page, sections=sections, svg=svg, runs_of_a_kind=runs_of_a_kind
    )


def _printable(value: object) -> object:
    is_text = isinstance(value, str) and not isinstance(value, Markup)
    return plain_lines(str(value)) if is_text else value
