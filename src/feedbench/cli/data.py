"""`feedbench data`, with its subcommand `info`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from feedbench.cli import common, data_get, options
from feedbench.cli.help import App
from feedbench.errors import FeedbenchError
from feedbench.report.printable import plain

if TYPE_CHECKING:
    from feedbench.commands.data.info.survey import Progress
    from feedbench.data.found import Hints

_EXAMPLES = """Examples:

feedbench data info photos/

feedbench data info shards/ --check-all --json found.json

feedbench data info reviews.csv --sample-key review --label-key stars
"""

app = App(
    no_args_is_help=True,
    help="Look at a dataset, or download one.",
    epilog="Examples:\n\nfeedbench data info photos/\n\nfeedbench data get mnist",
)


@app.command(epilog=_EXAMPLES)
def info(
    path: Annotated[str, Argument(help="A file or a folder.", show_default=False)],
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
        from feedbench.commands.data.info import page, summary, survey
        from feedbench.commands.data.info.result import DataResult
        from feedbench.data import formats
        from feedbench.report import files
        from feedbench.report.terminal import print_unwrapped, results_console
        from feedbench.workloads import catalog

        hints = options.hints(format, sample_key, label_key, encoding, image_shape)
        files.require_usable(json, "json", [path, label_key])
        source = formats.read(path, hints)
        with _progress(shown=check_all and sys.stderr.isatty()) as progress:
            found = summary.of(source, survey.of(source, check_all, progress))
        workload = catalog.fitting(source)
        command = _compare_command(workload, found.path, hints, skip_bad=bool(found.unreadable))
        if json:
            files.write_result(json, DataResult(**vars(found), workload=workload, next=command))
        console = results_console()
        print_unwrapped(console, page.text(found, f"Next: {command}", console.width))


app.command(epilog=data_get.EXAMPLES)(data_get.get)


def _compare_command(workload: str, path: str, hints: "Hints", *, skip_bad: bool) -> str:
    from feedbench.cache.explanation import quoted

    words = ["feedbench", "compare", "--workload", workload, "--data", path]
    for name, value in asdict(hints).items():
        if value is not None:
            spelled = "x".join(map(str, value)) if isinstance(value, tuple) else value
            words += [f"--{name.replace('_', '-')}", spelled]
    return " ".join(map(quoted, words + ["--skip-bad"] * skip_bad))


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
        task = bars.add_task("Checking", total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)
