"""What every command does alike: errors, signals and where output goes."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from feedbench.errors import FeedbenchError, RankLost

ROW_FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130


def say(message: str) -> None:
    """On stderr, unwrapped, so that paths can be copied and stdout holds only the result."""
    print(message, file=sys.stderr)


@contextmanager
def plain_errors() -> Iterator[None]:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a "±" or a path must not cost the whole report
    try:
        yield
    except FeedbenchError as error:
        say(f"Error: {error}")
        raise typer.Exit(BAD_USAGE) from error
    except RankLost as lost:
        say(f"Error: {lost}. Check that host and its log, then start all the ranks again.")
        raise typer.Exit(ROW_FAILED) from lost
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
