"""Does what every command does alike: its registration, errors, signals and messages."""

import errno
import functools
import inspect
import io
import os
import signal
import sys
import textwrap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from typing import Any

import typer

from feedbench.errors import FeedbenchError, RankLost
from feedbench.jobs import interrupts
from feedbench.report import invocation, masking
from feedbench.report.printable import plain_lines

ROW_FAILED, BAD_USAGE, INTERRUPTED = 1, 2, 130
_WAYS_ON = {
    errno.ENOSPC: "Free some space, or write to another disk.",
    errno.EDQUOT: "Free some space, or write to another disk.",
    errno.EROFS: "Write to another folder.",
}


def add(app: typer.Typer, command: Callable[..., None], examples: str, **settings: Any) -> None:
    """Adds a command. Its summary is given outright, or the list of commands would cut it short."""
    summary = (command.__doc__ or "").partition("\n")[0]
    app.command(short_help=summary, epilog=epilog(examples), **settings)(for_typer(command))


def for_typer(command: Callable[..., None]) -> Callable[..., None]:
    """Returns a command whose errors become messages, and whose groups of options become flags.

    A group is a parameter whose type is a dataclass. Each of its fields is a flag.
    """
    parameters = inspect.signature(command).parameters.values()
    groups: dict[str, Any] = {
        each.name: each.annotation for each in parameters if is_dataclass(each.annotation)
    }

    @functools.wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        with _plain_errors():
            command(**given)

    flags: list[inspect.Parameter] = []
    for each in parameters:
        is_group = each.name in groups
        flags += inspect.signature(each.annotation).parameters.values() if is_group else [each]
    keywords = [each.replace(kind=each.KEYWORD_ONLY) for each in flags]
    run.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return run


def epilog(examples: str) -> str:
    """Returns the end of a help, with the mark that keeps Typer from wrapping the examples."""
    return "\b\nExamples:\n" + textwrap.indent(examples.strip(), "  ")


def require_fork(command: str) -> None:
    """Refuses a system with no fork, where importing what runs jobs would fail less clearly."""
    if not hasattr(os, "fork"):
        raise FeedbenchError(
            f"`feedbench {command}` needs fork, which this system lacks. On Windows, run it in WSL."
        )


def say(message: str) -> None:
    """Prints on stderr, unwrapped, so that paths can be copied and stdout is only the result."""
    message = masking.of_text(message, typed_secrets())
    try:
        print(plain_lines(message), file=sys.stderr)
    except OSError:  # a log on a full disk, or a reader that has gone, must not cost the run
        interrupts.drop_output(2)


def typed_secrets() -> set[str]:
    return masking.secrets_in(invocation.command_line() or [])


def emit(contents: bytes) -> None:
    """Writes bytes to stdout. A reader that has had enough does not change the exit status."""
    try:
        sys.stdout.buffer.write(contents)
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        interrupts.drop_output(1)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Turns the errors that users can mend into a message and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # a "±" or a path must not cost the whole report
    try:
        try:
            yield
        finally:
            _flush_output()
    except FeedbenchError as error:
        if interrupts.is_being_handled():  # a library took it for a fault in what it was reading
            raise typer.Exit(INTERRUPTED) from error
        say(f"Error: {error}")
        raise typer.Exit(BAD_USAGE) from error
    except RankLost as lost:
        say(f"Error: {lost}. Check that host and its log, then start all the ranks again.")
        raise typer.Exit(ROW_FAILED) from lost
    except OSError as error:
        if error.errno not in _WAYS_ON:
            raise
        where = f" to {error.filename}" if error.filename else ""
        say(f"Error: Cannot write{where}: {error.strerror}. {_WAYS_ON[error.errno]}")
        raise typer.Exit(BAD_USAGE) from error
    except KeyboardInterrupt as interrupt:
        raise typer.Exit(INTERRUPTED) from interrupt


@contextmanager
def one_interrupt() -> Iterator[None]:
    """Heeds Ctrl-C even in a script's background job, which starts by ignoring it."""
    earlier = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    interrupts.heed(number for number in earlier if earlier[number] == signal.SIG_IGN)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)


def _flush_output() -> None:
    """Flushes stdout now, since at exit Python would only call a full disk an ignored error."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError as error:
        interrupts.drop_output(1)
        raise OSError(error.errno, error.strerror, "standard output") from error
