"""The command line that a result is being made by, so that its file can say how to repeat it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

_typed: ContextVar[Sequence[str] | None] = ContextVar("typed", default=None)


@contextmanager
def typed(arguments: Sequence[str]) -> Iterator[None]:
    token = _typed.set(arguments)
    try:
        yield
    finally:
        _typed.reset(token)


def command_line() -> list[str] | None:
    """Returns the words that were typed, or None in a program that calls the library."""
    arguments = _typed.get()
    return None if arguments is None else ["feedbench", *arguments]
