"""Renders a Page's records as CSV, or as a DataFrame."""

import csv
import io
from typing import Any

from feedbench import frameworks
from feedbench.report.page import Page
from feedbench.report.printable import plain_paragraph

_STARTS_OF_FORMULAS = ("=", "+", "-", "@")


def as_csv(page: Page) -> str:
    columns = _columns(page)
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(record.get(key)) for key in columns] for record in page.records)
    return text.getvalue()


def as_dataframe(page: Page) -> Any:
    frameworks.PANDAS.require("to_dataframe")
    import pandas

    return pandas.DataFrame(list(page.records), columns=_columns(page))


def _columns(page: Page) -> list[str]:
    """Returns all records' keys. One that is null in some and a dict in others has the dict's."""
    keys = dict.fromkeys(key for record in page.records for key in record)
    return [key for key in keys if not any(other.startswith(f"{key}.") for other in keys)]


def _cell(value: object) -> object:
    if not isinstance(value, str):
        return value
    # An apostrophe keeps a spreadsheet from running a name as a formula.
    return ("'" if value.lstrip().startswith(_STARTS_OF_FORMULAS) else "") + plain_paragraph(value)
