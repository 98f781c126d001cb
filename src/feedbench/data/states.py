"""Describes a file or a folder by its state: a text that is different after any change to it."""

import hashlib
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISDIR

from feedbench import home
from feedbench.errors import FeedbenchError

_OUR_FOLDER = re.compile(r"feedbench-(caches|.+-\d+-\d+-.+)")  # a store, or a scratch folder
_TEMPLATE = re.compile(r"([^{%*]+)/[^/]*([{%*].*|[_-])")  # as in "clips/*.wav" or "clips/take_"
_SUFFIX = re.compile(r"(?:[_-]\w*|[^/]*[{%*][^/]*)?(\.[A-Za-z]\w*)")  # as in ".wav" or "{}.wav"


def digest(parts: Iterable[object]) -> str:
    whole = hashlib.sha256()
    for part in parts:
        raw = part if isinstance(part, bytes | memoryview) else os.fsencode(str(part))
        whole.update(hashlib.sha256(raw).digest())
    return whole.hexdigest()


def of_files(paths: Iterable[str]) -> Iterator[str]:
    return (_of_file(path, stat(path)) for path in paths)


def of_paths(paths: Iterable[str]) -> dict[str, str]:
    """Returns the state of each file or folder, less what feedbench keeps there. Absence is one."""
    passed = frozenset[tuple[int, int]]()
    with suppress(OSError, FeedbenchError):
        state = home.root().stat()
        passed |= {(state.st_dev, state.st_ino)}
    return {path: _of_path(path, passed) for path in sorted(set(paths))}


def named_by(texts: Iterable[str]) -> set[str]:
    """Returns the files and folders that any of the texts names, alone or joined to another.

    A folder that holds the working directory is the project, in which every run changes something.
    Of that, only what the texts lead to counts: "/clips/" names a folder, and ".wav" some files.
    """
    here, names = Path.cwd(), set(texts)
    around = {str(folder) for folder in (here, *here.parents)}
    suffixes = {found[1] for name in names if (found := _SUFFIX.fullmatch(name))}
    names |= {found[1] for name in names if (found := _TEMPLATE.fullmatch(name))}
    names = {os.path.expanduser(name) if name.startswith("~/") else name for name in names}  # noqa: PTH111
    paths = set(filter(os.path.exists, names))
    projects = {str(here), *map(os.path.realpath, filter(os.path.isdir, paths))} & around
    for project in projects - {"/"}:
        rest = (name for name in names - paths if name.startswith("/") or project != str(here))
        paths |= set(filter(os.path.exists, [f"{project}/{name}" for name in rest]))
        paths |= {str(file) for suffix in suffixes for file in Path(project).glob(f"*{suffix}")}
    folders = {
        path for path in filter(os.path.isdir, paths) if os.path.realpath(path) not in around
    }
    return {str(here / path) for path in (*folders, *filter(os.path.isfile, paths))}


def inside(paths: Iterable[str]) -> set[str]:
    """Returns what the folders among the paths hold, but for feedbench's and links to folders."""
    found = (each for path in paths for each in Path(path).glob("*"))
    kept = (each for each in found if not (each.is_symlink() and each.is_dir()))
    return {str(each) for each in kept if not _OUR_FOLDER.fullmatch(each.name)}


def flush(paths: Iterable[str]) -> None:
    """Syncs files, since a write through a mapping changes a file's times only on a clean page."""
    for path in paths:
        with suppress(OSError), Path(path).open("rb") as file:
            os.fsync(file)


def stat(path: str) -> os.stat_result:
    try:
        return Path(path).stat()
    except OSError as error:
        raise FeedbenchError(f"Cannot open {path}: {error.strerror}. Check the path.") from error


def _of_file(path: str, state: os.stat_result) -> str:
    # The change time gives away an edit that kept the size and the modification time.
    return f"{path} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns}"


def _of_path(path: str, passed: frozenset[tuple[int, int]]) -> str:
    try:
        state = os.stat(path)  # noqa: PTH116 - there may be millions, and Path is slow
        if not S_ISDIR(state.st_mode):
            return _of_file(path, state)
        if (folder := (state.st_dev, state.st_ino)) in passed:  # a link back up, or the home
            return ""
        names = sorted(name for name in os.listdir(path) if not _OUR_FOLDER.fullmatch(name))  # noqa: PTH208
    except OSError as error:
        # The files in a folder that can be entered but not listed may have changed unseen.
        return uuid.uuid4().hex if os.access(path, os.X_OK) else f"{path} {error.errno}"
    passed |= {folder}
    return digest(filter(None, (_of_path(f"{path}/{name}", passed) for name in names)))
