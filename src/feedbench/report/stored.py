"""Opens the result file of any command."""

import json
import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar, cast

import msgspec

from feedbench.commands.cache.inspect.result import InspectionResult
from feedbench.commands.ceiling.result import CeilingResult
from feedbench.commands.compare.result import Result
from feedbench.commands.data.info.result import DataResult
from feedbench.commands.profile.result import ProfileResult
from feedbench.commands.trace.result import TraceResult
from feedbench.commands.tune.result import Tuning
from feedbench.errors import FeedbenchError
from feedbench.report import masking
from feedbench.report.files import SCHEMA

AnyResult = (
    Result | ProfileResult | TraceResult | Tuning | CeilingResult | DataResult | InspectionResult
)
Kind = TypeVar("Kind", bound=AnyResult)

_KINDS: dict[str, type] = {
    "compare": Result,
    "cache": Result,
    "profile": ProfileResult,
    "trace": TraceResult,
    "tune": Tuning,
    "ceiling": CeilingResult,
    "cache inspect": InspectionResult,
    "data info": DataResult,
}
_START_BYTES = 1 << 16  # a result names its schema within these, so a huge trace is not read whole
_SMALL_BYTES = 1 << 24
_MAKE_ONE = "Use a file that a feedbench command wrote with --json"


def load(path: str | os.PathLike[str]) -> AnyResult:
    keys = _keys(path)
    if type(schema := keys.get("schema")) is not int or schema < 1:
        if str(keys.get("command")) in _KINDS:
            raise _unreadable(path, f"it is damaged: its schema is {schema!r}. {_MAKE_ONE}")
        raise _foreign(path, is_trace="traceEvents" in keys)
    if schema > SCHEMA:
        raise _unreadable(path, f"its schema {schema} is newer than {SCHEMA}. Upgrade feedbench")
    if "command" not in keys and "rows" not in keys:
        raise _foreign(path)
    if not (kind := _KINDS.get(command := str(keys.get("command", "compare")))):
        raise _unreadable(path, f"this version has no command {command!r}. Upgrade feedbench")
    with damage_named(path):
        result = cast(AnyResult, msgspec.convert({"command_line": None, **keys}, kind))
        return masking.of_result(result)  # an earlier release stored secrets


def load_as(kind: type[Kind], path: str | os.PathLike[str], way_on: str) -> Kind:
    if not isinstance(result := load(path), kind):
        raise _unreadable(path, f"it is a result of `feedbench {result.command}`. {way_on}")
    return result


@contextmanager
def damage_named(*paths: str | os.PathLike[str]) -> Iterator[None]:
    """Nested keys are not checked as a file is loaded, so an edited one fails where it is used."""
    try:
        yield
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)
        raise _unreadable(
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
        raise _unreadable(path, f"{error.strerror}. Check the path") from error
    try:
        keys = json.loads(text, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError) as error:
        if is_ours or start.strip() in (b"", b"{"):
            cause = f"it is cut short or damaged ({error})" if text else "it is empty"
            raise _unreadable(path, f"{cause}. Copy it again, or repeat the run") from error
        raise _foreign(path, is_trace=b'"traceEvents"' in start) from error
    if not isinstance(keys, dict):
        raise _foreign(path)
    return keys


def _finite(text: str) -> float:
    """NaN would pass every gate."""
    if not math.isfinite(value := float(text)):
        raise ValueError(f"it holds {text}")
    return value


def _foreign(path: str | os.PathLike[str], *, is_trace: bool = False) -> FeedbenchError:
    way_on = "Give a trace to `feedbench trace --json FILE` first" if is_trace else _MAKE_ONE
    return _unreadable(path, f"it is not a feedbench result. {way_on}")


def _unreadable(path: str | os.PathLike[str], cause: str) -> FeedbenchError:
    return FeedbenchError(f"Cannot read the result {path}: {cause}.")
