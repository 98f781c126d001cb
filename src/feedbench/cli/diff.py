"""Defines the flags of `feedbench diff`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from feedbench.cli import common, options
from feedbench.cli.options import flag
from feedbench.errors import unknown_name

EXAMPLES = """
feedbench diff main.json branch.json
feedbench diff main.json branch.json --max-regression 10% --format md
"""
_FORMATS = ("text", "md")


def diff(
    old: Annotated[Path, Argument(metavar="OLD", help="The baseline.")],
    new: Annotated[Path, Argument(metavar="NEW", help="A result of the same command.")],
    max_regression: Annotated[
        str | None,
        flag(
            "SHARE",
            "Exit 1 if a row is slower by more than this, as 10% or 0.1, or is no longer ok.",
        ),
    ] = None,
    format: Annotated[str, flag("NAME", "text, or md for a pull request.")] = "text",
) -> None:
    """Say what changed between two results, beyond their noise."""
    from feedbench.report import markdown, stored, terminal
    from feedbench.report.result import BaseResult
    from feedbench.results.diff import verdict

    limit = options.share("--max-regression", max_regression)
    if format not in _FORMATS:
        raise unknown_name("format", format, _FORMATS)
    results = BaseResult.read(old), BaseResult.read(new)
    with stored.damage_named(old, new):
        found = verdict.of(*results, limit)
        if format == "md":
            common.emit(markdown.whole(found.page).encode())
        else:
            terminal.show(found.page)
    raise Exit(common.ROW_FAILED if found.has_tripped else 0)
