"""Files that a user names for output."""

import json
import os
import secrets
import tempfile
from pathlib import Path
from typing import Any

from feedbench.errors import FeedbenchError
from feedbench.home import NO_ROOM

SCHEMA = 1  # of every result file


def write_whole(path: Path, contents: bytes) -> None:
    """Writes the whole file or leaves what was there."""
    try:
        if path.exists() and not path.is_file():  # a pipe or a device cannot be replaced
            path.write_bytes(contents)
            return
        partial = path.resolve().with_name(f".feedbench-{secrets.token_hex(8)}.partial")
        try:
            with partial.open("xb") as file:
                file.write(contents)
                file.flush()
                os.fsync(file.fileno())  # or a crash could leave the new name on an empty file
            partial.replace(path.resolve())
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise _unwritable(path, error) from error


def write_result(path: str | os.PathLike[str], result: Any) -> None:
    keys = {"schema": SCHEMA, "command": result.command, **vars(result)}
    text = json.dumps(keys, indent=1, allow_nan=False, default=vars)
    write_whole(Path(path).expanduser(), f"{text}\n".encode())


def require_writable(path: Path) -> None:
    """Fails now where `write_whole` would fail after the whole run."""
    try:
        if path.is_dir():
            raise IsADirectoryError(0, "It is a folder")
        if path.is_file() or not path.exists():
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def _unwritable(path: Path, error: OSError) -> FeedbenchError:
    way_on = "Name a file in a writable folder that exists"
    if error.errno in NO_ROOM:
        way_on = "Free some space, or name a file on another disk"
    return FeedbenchError(f"Cannot write {path}: {error.strerror}. {way_on}.")
