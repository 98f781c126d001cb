"""Writes the files that a user names for output.

One rule holds for all of them: an output replaces no file that the run reads, and no file with
other contents than an earlier output of its kind. A kind is `json`, or the format of a report.
"""

import os
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from feedbench import atomic
from feedbench.errors import FeedbenchError
from feedbench.home import NO_ROOM
from feedbench.report.formats import FORMATS

_END_BYTES = 1 << 16
# Early results did not start with their command.
_JSON = (
    "a feedbench result",
    rb'\{\s*"schema": *\d+,\s*("command": *"|"script": *[\[n]'
    rb'|"created": *"[^"]*",\s*"(workload|machine)"|"path": *"[^"]*",\s*"files")',
)

Named = str | os.PathLike[str]


def require_usable(path: Named | None, kind: str, used: Iterable[Named | None] = ()) -> None:
    """Raises now the error that `write_whole` would raise after the whole run.

    It also refuses a path that is among the other files that the run has `used`.
    """
    if path is None:
        return
    path = _expanded(path)
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "It is a folder")
        if path.exists() and not path.is_file():
            return
        if any(other and _is_same(path, _expanded(other)) for other in used):
            raise FeedbenchError(
                f"The output would overwrite {path}, which this run also uses. Name another file."
            )
        if _own_stream(path) is None:
            _require_kind(path, kind)
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def write_whole(path: Named, kind: str, contents: bytes) -> None:
    """Writes the whole file or leaves what was there."""
    path = _expanded(path)
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(contents)
        elif stream := _own_stream(path):
            with os.fdopen(stream, "wb", closefd=False) as file:
                file.write(contents)
        else:
            _require_kind(path, kind)
            with atomic.replacing(path.resolve(), durable=True) as file:
                file.write(contents)
    except OSError as error:
        raise _unwritable(path, error) from error


def _require_kind(path: Path, kind: str) -> None:
    if not path.exists():
        return
    with path.open("rb") as file:
        ends = file.read(_END_BYTES)
        file.seek(max(file.tell(), path.stat().st_size - _END_BYTES))
        ends += file.read()
    name, looks = _JSON if kind == "json" else (FORMATS[kind].name, FORMATS[kind].looks)
    if ends.strip() and not re.match(looks, ends, re.DOTALL):
        raise FeedbenchError(
            f"The output would overwrite {path}, which is not {name}. Name another file, or "
            "remove that one."
        )


def _own_stream(path: Path) -> int | None:
    """Returns the standard stream that writes to this file, such as a log behind /dev/stdout."""
    for stream in (1, 2):
        with suppress(OSError):
            if os.path.samestat(found := path.stat(), os.fstat(stream)) and found.st_size:
                return stream
    return None


def _is_same(path: Path, other: Path) -> bool:
    try:
        return path.samefile(other)
    except (OSError, ValueError):  # two outputs need not exist yet
        return path.absolute() == other.absolute()


def _expanded(path: Named) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's would fail on "~typo"


def _unwritable(path: Path, error: OSError) -> FeedbenchError:
    way_on = "Name a file in a writable folder that exists"
    if error.errno in NO_ROOM:
        way_on = "Free some space, or name a file on another disk"
    return FeedbenchError(f"Cannot write {path}: {error.strerror}. {way_on}.")
