"""What each stored result looks like, letter for letter.

After a change that is meant, `python tests/test_rendered.py` writes the expected files again.
"""

import io
from pathlib import Path

import pytest
from rich.console import Console

from feedbench.report import (
    ceiling_terminal,
    data_terminal,
    stored,
    terminal,
    trace_terminal,
    tune_terminal,
)
from feedbench.report.page import formats
from feedbench.report.profile import terminal as profile_terminal

RESULTS = sorted(Path(__file__).with_name("results").glob("*.json"))
RENDERED = Path(__file__).with_name("rendered")
FORMS = ("txt", "verbose.txt", "md", "csv")
SHOW = {
    "ceiling": ceiling_terminal.show,
    "profile": profile_terminal.show,
    "trace": trace_terminal.show,
    "tune": tune_terminal.show,
}


def rendered(file, form):
    result, verbose = stored.load(file), form == "verbose.txt"
    if not form.endswith("txt"):
        return formats.contents(result, form).decode()
    if result.command == "data info":
        return data_terminal.text(result, result.next) + "\n"
    if result.command == "cache inspect":
        return f"{result}\n"
    console = Console(file=(text := io.StringIO()), width=100)
    if result.command in SHOW:
        SHOW[result.command](result, console)
    else:
        terminal.show(result, console, verbose=verbose)
    return text.getvalue()


CASES = [
    (file, form)
    for file in RESULTS
    for form in FORMS
    if form != "verbose.txt" or stored.load(file).command == "compare"
]


@pytest.mark.parametrize(("file", "form"), CASES, ids=lambda each: getattr(each, "stem", each))
def test_a_result_is_shown_as_before(file, form):
    assert rendered(file, form) == (RENDERED / f"{file.stem}.{form}").read_text("utf-8")


if __name__ == "__main__":
    for file, form in CASES:
        (RENDERED / f"{file.stem}.{form}").write_text(rendered(file, form), "utf-8")
