"""Users' data in a form that can be read at random, made once and kept in feedbench's home."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from filelock import FileLock

from feedbench import home
from feedbench.errors import FeedbenchError


def once(files: Sequence[Path], how: str, write: Callable[[Path], None]) -> Path:
    """The folder that `write` filled from `files`, which replaces any from before they changed.

    `how` names everything else that decides its contents, with a version.
    """
    try:
        states = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(Path.stat, files)]
    except OSError as error:
        raise FeedbenchError(
            f"Cannot open {error.filename}: {error.strerror}. Check the path."
        ) from error
    name = _digest([how, *(os.path.realpath(file) for file in files)])
    path = home.folder("unpacked") / f"{name}-{_digest(states)}"
    if not path.exists():
        with FileLock(path.with_name(f"{name}.lock")):
            if not path.exists():
                for outdated in path.parent.glob(f"{name}-*"):
                    shutil.rmtree(outdated, ignore_errors=True)
                write_folder(path, write, f"an unpacked copy of {files[0]}")
    return path


def write_folder(path: Path, write: Callable[[Path], None], what: str) -> None:
    """Whole or not at all. The caller holds a lock, and `write` names its own read errors."""
    partial = path.with_suffix(".partial")
    shutil.rmtree(partial, ignore_errors=True)
    try:
        partial.mkdir()
        write(partial)
        partial.rename(path)
    except OSError as error:
        raise FeedbenchError(
            f"Cannot write {what} to {path}: {error.strerror or error}. "
            "Free some space or set FEEDBENCH_HOME to another folder."
        ) from error
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]
