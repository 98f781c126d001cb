"""Reads a result file's keys, and says what is wrong with a file that cannot be used."""

import json
import math
import os
from collections.abc import Container, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from feedbench.errors import FeedbenchError

SCHEMA = 1  # of every result file

_START_BYTES = 1 << 16  # a result names its schema within these, so a huge trace is not read whole
_SMALL_BYTES = 1 << 24
_MAKE_ONE = "Use a file that a feedbench command wrote with --json"


def read(path: str | os.PathLike[str], commands: Container[str]) -> dict[str, Any]:
    """Returns the keys of a result of one of these commands, in a schema that can be read."""
    keys = _keys(path)
    if type(schema := keys.get("schema")) is not int or schema < 1:
        if str(keys.get("command")) in commands:
            raise unreadable(path, f"it is damaged: its schema is {schema!r}. {_MAKE_ONE}")
        raise _foreign(path, is_trace="traceEvents" in keys)
    if schema > SCHEMA:
        raise unreadable(path, f"its schema {schema} is newer than {SCHEMA}. Upgrade feedbench")
    if "command" not in keys and "rows" not in keys:
        raise _foreign(path)
    if (command := str(keys.get("command", "compare"))) not in commands:
        raise unreadable(path, f"this version has no command {command!r}. Upgrade feedbench")
    return keys | {"command": command}


@contextmanager
def damage_named(*paths: str | os.PathLike[str]) -> Iterator[None]:
    """Blames the files for an error in the block, since nested keys are only checked by use."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise unreadable(
            " or ".join(map(str, paths)),
            f"it is damaged ({cause}). Use the file as feedbench wrote it, or repeat the run",
        ) from error


def _keys(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with Path(path).expanduser().open("rb") as file:
            text = file.read(_SMALL_BYTES)
            # Without its zeros, UTF-16 reads as ASCII.
            start = text[:_START_BYTES].replace(b"\0", b"")
            is_ours = b'"schema"' in start
            text += file.read() if is_ours else b""
    except OSError as error:
        raise unreadable(path, f"{error.strerror}. Check the path") from error
    try:
        keys = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        if is_ours or start.strip() in (b"", b"{"):
            cause = f"it is cut short or damaged ({error})" if text else "it is empty"
            raise unreadable(path, f"{cause}. Copy it again, or repeat the run") from error
        raise _foreign(path, is_trace=b'"traceEvents"' in start) from error
    if not isinstance(keys, dict):
        raise _foreign(path)
    return keys


def _finite(text: str) -> float:
    """Parses a number, but not NaN, which would pass every gate."""
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds {text}")
    return value


def _foreign(path: str | os.PathLike[str], *, is_trace: bool = False) -> FeedbenchError:
    way_on = "Give a trace to `feedbench trace --json FILE` first" if is_trace else _MAKE_ONE
    return unreadable(path, f"it is not a feedbench result. {way_on}")


def unreadable(path: str | os.PathLike[str], cause: str) -> FeedbenchError:
    return FeedbenchError(f"Cannot read the result {path}: {cause}.")
