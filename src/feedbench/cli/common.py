"""What every command does alike: errors, signals, progress and where output goes."""

import io
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from time import monotonic

import typer
from rich.console import Console
from rich.live import Live
from rich.text import Text

from feedbench.errors import FeedbenchError
from feedbench.report import terminal
from feedbench.report.table import WIDTH
from feedbench.runner.comparison import Comparison

ROW_FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130


def run_and_report(comparison: Comparison, json: Path | None, plot: Path | None = None) -> None:
    """Ends the command, with the status that the rows call for."""
    request = comparison.request
    try:
        with progress(
            comparison.began, terminal.banner(vars(request.device), request.machine)
        ) as on:
            result = comparison.run(on)
    except KeyboardInterrupt:
        result = comparison.result()
        say("Interrupted.")
    try:
        if json:
            result.save(json)
        if plot:
            result.plot(plot)
    finally:
        terminal.show(result, results_console())
        say(f"\nResult: {comparison.saved}\nFramework output: {comparison.log}")
    if not result.run["finished"]:
        raise typer.Exit(INTERRUPTED)
    statuses = {row.status for row in result.rows}
    if statuses & {"failed", "different"} or "ok" not in statuses:
        raise typer.Exit(ROW_FAILED)


def results_console() -> Console:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a "±" or a path must not cost the whole report
    console = Console(highlight=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def say(message: str) -> None:
    """On stderr, unwrapped, so that paths can be copied and stdout holds only the result."""
    print(message, file=sys.stderr)


@contextmanager
def plain_errors() -> Iterator[None]:
    try:
        yield
    except FeedbenchError as error:
        say(f"Error: {error}")
        raise typer.Exit(BAD_USAGE) from error
    except KeyboardInterrupt as interrupt:
        raise typer.Exit(INTERRUPTED) from interrupt


@contextmanager
def one_interrupt() -> Iterator[None]:
    """Ctrl-C and SIGTERM both interrupt, and only once, so that clearing up can finish."""

    def interrupt(*_: object) -> None:
        for number in earlier:
            signal.signal(number, signal.SIG_IGN)
        raise KeyboardInterrupt

    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    for number in earlier:
        signal.signal(number, interrupt)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


@contextmanager
def progress(began: float, heading: str) -> Iterator[Callable[[str], None]]:
    """It redraws only between jobs: a spinner would take CPU from what is being timed."""
    console = Console(stderr=True)

    def line(title: str) -> str:
        return f"[{monotonic() - began:3.0f} s] {title}"

    if not console.is_terminal:
        yield lambda title: say(line(title))
        return
    with Live(console=console, auto_refresh=False, transient=True) as live:
        yield lambda title: live.update(Text(f"{heading}\n{line(title)}"), refresh=True)
