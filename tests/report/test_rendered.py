"""What each stored result looks like, letter for letter.

After a change that is meant, `python tests/test_rendered.py` writes the expected files again.
"""

import io

import pytest
from paths import RESULTS, SAMPLES
from rich.console import Console

from feedbench.commands.ceiling import tables
from feedbench.commands.compare.views import text as terminal
from feedbench.commands.data.info import page
from feedbench.commands.profile import text as profile_terminal
from feedbench.commands.trace import text as trace_terminal
from feedbench.commands.tune import text as tune_terminal
from feedbench.report import formats, stored

FILES = sorted(RESULTS.glob("*.json"))
RENDERED = SAMPLES / "rendered"
FORMS = ("txt", "verbose.txt", "md", "csv")
SHOW = {
    "ceiling": tables.show,
    "profile": profile_terminal.show,
    "trace": trace_terminal.show,
    "tune": tune_terminal.show,
}


def rendered(file, form):
    result, verbose = stored.load(file), form == "verbose.txt"
    if not form.endswith("txt"):
        return formats.contents(result, form).decode()
    if result.command == "data info":
        return page.text(result, result.next) + "\n"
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
    for file in FILES
    for form in FORMS
    if form != "verbose.txt" or stored.load(file).command == "compare"
]


@pytest.mark.parametrize(("file", "form"), CASES, ids=lambda each: getattr(each, "stem", each))
def test_a_result_is_shown_as_before(file, form):
    assert rendered(file, form) == (RENDERED / f"{file.stem}.{form}").read_text("utf-8")


if __name__ == "__main__":
    for file, form in CASES:
        (RENDERED / f"{file.stem}.{form}").write_text(rendered(file, form), "utf-8")
