"""Defines the flags and output of `feedbench data get`."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from feedbench.cli import common
from feedbench.report.printable import plain
from feedbench.units import size_text

EXAMPLES = """
feedbench data get mnist
feedbench data get mnist --directory data/mnist
feedbench data get our-photos.toml
"""


def get(
    name: Annotated[
        str,
        Argument(
            metavar="NAME", help="mnist, or the path of your own card (.toml).", show_default=False
        ),
    ],
    directory: Annotated[
        Path | None,
        Option(
            metavar="FOLDER", help="The folder for its files.", show_default="in feedbench's home"
        ),
    ] = None,
) -> None:
    """Download a dataset, and check it against the checksums on its card."""
    with common.plain_errors(), common.one_interrupt():
        from feedbench.commands.data.get import cards, download
        from feedbench.report.printable import quoted
        from feedbench.report.terminal import print_unwrapped, print_wrapped, results_console

        card = cards.load(name)
        try:
            with _progress() as progress:
                folder = download.get(card, directory, progress)
        except KeyboardInterrupt:
            common.say("Interrupted. No partial file was kept.")
            raise
        console = results_console()
        print_unwrapped(console, plain(f"{card.name} is in {folder}, and its checksums match."))
        about = {"Contents": card.description, "Credit": card.credit, "Licence": card.licence}
        for heading, text in about.items():
            if text:
                print_wrapped(console, f"{heading}: {text}", indent="  ")
        print_unwrapped(console, f"Next: feedbench compare --data {quoted(str(folder))}")


@contextmanager
def _progress() -> Iterator[Callable[[str, int, int | None], None]]:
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
