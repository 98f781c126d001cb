"""Where feedbench stores things: `$FEEDBENCH_HOME`, or the user's cache folder."""

import atexit
import fcntl
import hashlib
import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil

from feedbench.errors import FeedbenchError

_scratch_owners: dict[Path, int] = {}


def folder(name: str) -> Path:
    """The writable folder `name` under feedbench's home."""
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    home = os.environ.get("FEEDBENCH_HOME") or f"{caches}/feedbench"
    path = Path(home).expanduser().absolute() / name
    try:
        path.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path).close()
    except OSError as error:
        raise FeedbenchError(
            f"Cannot write to {path}: {error.strerror}. Set FEEDBENCH_HOME to a writable folder."
        ) from error
    return path


def new_scratch(parent: Path | None = None, suffix: str = "") -> Path:
    """A new private folder. Its name holds its owner, so one left by a killed process is found."""
    parent = parent or folder("scratch")
    remove_orphaned_scratch(parent)
    try:
        path = Path(tempfile.mkdtemp(suffix, f"{_scratch_prefix()}{os.getpid()}-", parent))
    except OSError as error:
        raise FeedbenchError(
            f"Cannot write to {parent}: {error.strerror}. Choose a writable folder that exists."
        ) from error
    _scratch_owners[path] = os.getpid()
    return path


def shared_scratch(name: str, parent: Path | None = None) -> Path:
    """One folder for all the processes that give this name. The first of them owns it."""
    parent = parent or folder("scratch")
    suffix = f"-{hashlib.sha256(os.fsencode(name)).hexdigest()[:16]}"
    lock = os.open(parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS locks no folder, and the worst is then one for each process
            fcntl.flock(lock, fcntl.LOCK_EX)
        remove_orphaned_scratch(parent)
        found = next(parent.glob(f"{_scratch_prefix()}*{suffix}"), None)
        return found or new_scratch(parent, suffix)
    finally:
        os.close(lock)


@atexit.register
def remove_own_scratch() -> None:
    for path, owner in _scratch_owners.items():
        if owner == os.getpid():  # a forked child inherits its parent's entries
            shutil.rmtree(path, ignore_errors=True)


def remove_orphaned_scratch(parent: Path) -> None:
    prefix = _scratch_prefix()
    for path in parent.glob(f"{prefix}*"):
        owner = path.name.removeprefix(prefix).partition("-")[0]
        if owner.isdigit() and not psutil.pid_exists(int(owner)):
            shutil.rmtree(path, ignore_errors=True)


def _scratch_prefix() -> str:
    # A home may be shared between hosts and containers, where a process id means nothing.
    namespace = Path("/proc/self/ns/pid")
    namespace_id = namespace.stat().st_ino if namespace.exists() else 0
    return f"feedbench-{socket.gethostname()}-{namespace_id}-"
