"""Defines the flags and the progress bars of `feedbench data info` and `feedbench data get`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from feedbench.cli import common, options
from feedbench.cli.options import flag
from feedbench.errors import FeedbenchError
from feedbench.report.printable import plain, quoted
from feedbench.units import size_text

_INFO_EXAMPLES = """
feedbench data info photos/
feedbench data info shards/ --check-all --json found.json
feedbench data info reviews.csv --sample-key review --label-key stars
"""
_GET_EXAMPLES = """
feedbench data get mnist
feedbench data get mnist --directory data/mnist
feedbench data get our-photos.toml
"""

app = Typer(
    no_args_is_help=True,
    help="Look at a dataset, or download one.",
    epilog=common.epilog("feedbench data info photos/\nfeedbench data get mnist"),
)


def info(
    *,
    path: Annotated[str, Argument(metavar="PATH", help="A file or a folder.")],
    check_all: Annotated[
        bool, Option("--check-all", help="Decode every sample, however long that takes.")
    ] = False,
    json: options.Json = None,
    reading: options.FormatOptions,
) -> None:
    """Say what is at a path: its format, samples, classes, sizes and unreadable files."""
    from feedbench.commands.data.info import run
    from feedbench.report import files, terminal

    try:
        files.require_usable(json, "json", [path, reading.label_key])
        with _checking_bar(shown=check_all and sys.stderr.isatty()) as progress:
            found = run.info(path, reading.hints(), check_all, progress)
        if json:
            found.save(json)
    except FeedbenchError as error:  # a newline in a file's name must not pass for another message
        raise FeedbenchError(plain(str(error))) from error
    terminal.show(found.page(brief=True))


@common.one_interrupt()
def get(
    name: Annotated[
        str, Argument(metavar="NAME", help="mnist, or the path of your own card (.toml).")
    ],
    directory: Annotated[
        Path | None, flag("FOLDER", "The folder for its files.", "in feedbench's home")
    ] = None,
) -> None:
    """Download a dataset, and check it against the checksums on its card."""
    from feedbench.commands.data.get import cards, download
    from feedbench.report import terminal

    card = cards.load(name)
    try:
        with _download_bars() as progress:
            folder = download.get(card, directory, progress)
    except KeyboardInterrupt:
        common.say("Interrupted. No partial file was kept.")
        raise
    about = {"Contents": card.description, "Credit": card.credit, "Licence": card.licence}
    terminal.print_unwrapped([f"{card.name} is in {folder}, and its checksums match."])
    terminal.print_wrapped(f"{heading}: {text}" for heading, text in about.items() if text)
    terminal.print_unwrapped([f"Next: feedbench compare --data {quoted(str(folder))}"])


common.add(app, info, _INFO_EXAMPLES)
common.add(app, get, _GET_EXAMPLES)


@contextmanager
def _checking_bar(*, shown: bool) -> Iterator[Callable[[int, int], None] | None]:
    if not shown:
        yield None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bars:
        task = bars.add_task("Checking", total=None, visible=False)
        yield lambda done, total: bars.update(task, completed=done, total=total, visible=True)


@contextmanager
def _download_bars() -> Iterator[Callable[[str, int, int | None], None]]:
    """Gives a callback that shows each file's progress: as a bar on a terminal, else as a line."""
    from rich import progress
    from rich.console import Console

    shown, tasks = sys.stderr.isatty(), dict[str, progress.TaskID]()
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.DownloadColumn(),
        progress.TransferSpeedColumn(),
        console=Console(stderr=True, quiet=not shown),
        disable=not shown,
    )

    def show(name: str, done: int, size: int | None) -> None:
        if name not in tasks:
            tasks[name] = bars.add_task(name, total=size)
            if not shown:
                common.say(f"Downloading {name}" + (f" ({size_text(size)})" if size else ""))
        bars.update(tasks[name], completed=done)

    with bars:
        yield show
