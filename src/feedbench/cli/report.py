"""Defines the flags of `feedbench report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feedbench.cli import common
from feedbench.cli.options import flag
from feedbench.errors import unknown_name

EXAMPLES = """
feedbench report result.json
feedbench report result.json --output plots.png
feedbench report result.json --format md > comment.md
"""
_PRINTED = ("md", "csv")


def report(
    result: Annotated[Path, Argument(metavar="RESULT", help="A file that --json wrote.")],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Where to write it.",
            show_default="beside the result; md and csv are printed",
        ),
    ] = None,
    format: Annotated[
        str | None, flag("NAME", "html, md, csv, png, svg or pdf.", "the output's suffix, or html")
    ] = None,
) -> None:
    """Make a result into one HTML page that opens offline, or into Markdown, CSV or plots."""
    from feedbench.report import files, formats, stored
    from feedbench.report.result import BaseResult

    if format is not None and format not in formats.NAMES:
        raise unknown_name("format", format, formats.NAMES)
    loaded = BaseResult.read(result)
    format = format or (formats.by_suffix(output) if output else "html")
    if not output and format not in _PRINTED:
        output = result.with_suffix(f".{format}")
    files.require_usable(output, format, [result])
    with stored.damage_named(result):
        contents = formats.contents(loaded.page(), format)
    if output:
        files.write_whole(output, format, contents)
        common.say(f"Wrote {output}")
    else:
        common.emit(contents)
