"""Finds the folder where feedbench stores things, and makes scratch folders that are cleaned up."""

import atexit
import errno
import functools
import hashlib
import logging
import os
import shutil
import socket
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from feedbench.errors import FeedbenchError

NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

_scratch_owners: dict[Path, int] = {}


def root() -> Path:
    """Returns `$FEEDBENCH_HOME`, or else the folder in the user's cache, or else a stand-in."""
    if named := os.environ.get("FEEDBENCH_HOME"):
        return Path(named).expanduser().absolute()
    # platformdirs would move users' files: it has other places on macOS and Windows, and its Unix
    # class ignores an XDG_CACHE_HOME such as "~/big" or "D:\cache".
    caches = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    # Path.expanduser would raise for a user who has no home, as in some containers.
    usual = Path(os.path.expanduser(caches), "feedbench")  # noqa: PTH111
    if usual.parts[0] == "~":
        return _stand_in(usual, "This user has no home folder")
    try:
        _require_writable(usual)
    except OSError as error:
        if error.errno not in NO_ROOM:
            return _stand_in(usual, str(error.strerror))
    return usual.absolute()


def folder(name: str, *, private: bool = False) -> Path:
    """Returns the writable folder `name` in the home. No one else can enter a `private` one."""
    path = root() / name
    try:
        _require_writable(path)
        if private and path.stat().st_mode & 0o77:
            with suppress(PermissionError):  # it is another user's, or the disk keeps no modes
                path.chmod(0o700)
    except OSError as error:
        raise unwritable(path, error, "Set FEEDBENCH_HOME to") from error
    return path


def unwritable(path: Path, error: OSError, choose: str) -> FeedbenchError:
    """Returns the error for a folder that cannot be written. `choose` begins its advice."""
    wanted = "a folder with room" if error.errno in NO_ROOM else "a writable folder"
    return FeedbenchError(f"Cannot write to {path}: {error.strerror}. {choose} {wanted}.")


def new_temporary(prefix: str = "feedbench-") -> Path:
    """Makes a private folder with a short path, outside the home. The caller removes it."""
    try:
        return Path(tempfile.mkdtemp(prefix=prefix)).absolute()
    except OSError as error:
        raise FeedbenchError(
            f"Cannot make a temporary folder: {error.strerror}. Set TMPDIR to a writable folder "
            "with room."
        ) from error


def new_scratch(parent: Path | None = None, suffix: str = "") -> Path:
    """Makes a private folder that is removed at exit.

    Its name holds its owner's process id, so that one left by a killed process is found.
    """
    choose = "Choose" if parent else "Set FEEDBENCH_HOME to"
    parent = parent or folder("scratch")
    remove_orphaned_scratch(parent)
    try:
        path = Path(tempfile.mkdtemp(suffix, f"{_scratch_prefix()}{os.getpid()}-", parent))
    except OSError as error:
        raise unwritable(parent, error, choose) from error
    _scratch_owners[path] = os.getpid()
    return path


def shared_scratch(name: str, parent: Path | None = None) -> Path:
    """Returns one folder to all the processes that give this name. The first of them owns it."""
    import fcntl  # Windows has none, and reading data needs this module there too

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


def living_scratch(parent: Path, suffix: str) -> list[Path]:
    """Returns the scratch folders with this suffix whose owners still run."""
    return [
        path for path, owner in _owned(parent) if path.name.endswith(suffix) and is_alive(owner)
    ]


@atexit.register
def remove_own_scratch() -> None:
    for path, owner in _scratch_owners.items():
        if owner == os.getpid():  # a forked child inherits its parent's entries
            remove(path)


def remove_orphaned_scratch(parent: Path) -> None:
    for path, owner in _owned(parent):
        if not is_alive(owner):
            remove(path)


def remove(path: Path) -> None:
    for _ in range(3):  # a process that lives on may write into it meanwhile
        shutil.rmtree(path, ignore_errors=True)


def is_alive(pid: int) -> bool:
    """Returns whether a process runs. A zombie does not, though a container may never reap it."""
    try:
        process = psutil.Process(pid)
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)


def _require_writable(path: Path) -> None:
    path.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=path).close()


@functools.cache
def _stand_in(usual: Path, cause: str) -> Path:
    """Returns a temporary home for a user who cannot write to the usual one.

    It is the same for each of the user's runs. Jobs unpickle what is there, so it must be private.
    """
    problem = f"Cannot write to {usual}: {cause}."
    with suppress(OSError):
        path = Path(tempfile.gettempdir(), f"feedbench-home-{os.getuid()}").absolute()
        path.mkdir(0o700, exist_ok=True)
        found = path.lstat()
        if stat.S_ISDIR(found.st_mode) and found.st_uid == os.getuid() and not found.st_mode & 0o77:
            note = f"{problem} Using {path}; FEEDBENCH_HOME chooses another folder."
            logging.getLogger("feedbench").warning(note)
            return path
    raise FeedbenchError(f"{problem} Set FEEDBENCH_HOME to a writable folder.")


def _owned(parent: Path) -> Iterator[tuple[Path, int]]:
    """Yields each scratch folder of this host with its owner's process id."""
    prefix = _scratch_prefix()
    for path in parent.glob(f"{prefix}*"):
        if (owner := path.name.removeprefix(prefix).partition("-")[0]).isdigit():
            yield path, int(owner)


def _scratch_prefix() -> str:
    # A home may be shared between hosts and containers, where a process id means nothing.
    namespace = Path("/proc/self/ns/pid")
    namespace_id = namespace.stat().st_ino if namespace.exists() else 0
    return f"feedbench-{socket.gethostname()}-{namespace_id}-"
