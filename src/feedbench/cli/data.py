"""`feedbench data`, with its subcommand `info`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from feedbench.cli import common, data_get, options
from feedbench.errors import FeedbenchError
from feedbench.report.printable import plain

if TYPE_CHECKING:
    from feedbench.commands.data.info.survey import Progress

_EXAMPLES = """
feedbench data info photos/
feedbench data info shards/ --check-all --json found.json
feedbench data info reviews.csv --sample-key review --label-key stars
"""

app = Typer(
    no_args_is_help=True,
    help="Look at a dataset, or download one.",
    epilog=common.epilog("feedbench data info photos/\nfeedbench data get mnist"),
)


def info(
    path: Annotated[str, Argument(metavar="PATH", help="A file or a folder.", show_default=False)],
    check_all: Annotated[
        bool, Option("--check-all", help="Decode every sample, however long that takes.")
    ] = False,
    json: options.Json = None,
    format: options.Format = None,
    sample_key: options.SampleKey = None,
    label_key: options.LabelKey = None,
    encoding: options.Encoding = None,
    image_shape: options.ImageShape = None,
) -> None:
    """Say what is at a path: its format, samples, classes, sizes and unreadable files."""
    with common.plain_errors(), _printable_errors():
        from feedbench.commands.data.info import run
        from feedbench.report import files, terminal

        hints = options.hints(format, sample_key, label_key, encoding, image_shape)
        files.require_usable(json, "json", [path, label_key])
        with _progress(shown=check_all and sys.stderr.isatty()) as progress:
            found = run.info(path, hints, check_all, progress)
        if json:
            found.save(json)
        terminal.show(found.page(brief=True))


common.add(app, info, _EXAMPLES)
common.add(app, data_get.get, data_get.EXAMPLES)


@contextmanager
def _printable_errors() -> Iterator[None]:
    try:
        yield
    except FeedbenchError as error:
        raise FeedbenchError(plain(str(error))) from error


@contextmanager
def _progress(*, shown: bool) -> Iterator["Progress | None"]:
    if not shown:
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress as Bars

    with Bars(console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task("Checking", total=None, visible=False)
        yield lambda done, total: bars.update(task, completed=done, total=total, visible=True)
