"""Copies objects to this host once, into a private copy that `cache clear` removes."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from feedbench.data import states
from feedbench.data.files import unpacked
from feedbench.data.storage import in_flight
from feedbench.data.storage.file import File
from feedbench.data.storage.remote import RemoteFile
from feedbench.errors import FeedbenchError
from feedbench.units import size_text

_AT_ONCE = 1024  # files, since the pool would hold a task for each of a million


def copy(files: Sequence[File], base: str, origin: str) -> Path:
    """Returns a folder that has the files, laid out as they are under `base`."""
    names = [file.location.removeprefix(base) for file in files]
    if len({*names}) < len(names) or any({"", ".", ".."} & {*name.split("/")} for name in names):
        raise FeedbenchError(f"Some names in {origin} cannot be those of files. Copy it yourself.")

    def write(folder: Path) -> None:
        size, free = sum(file.size for file in files), shutil.disk_usage(folder).free
        if size > free:
            raise FeedbenchError(
                f"{origin} is {size_text(size)}, and {folder.parent} has {size_text(free)} free. "
                "Name a part of it, or set FEEDBENCH_HOME to a folder on a larger disk."
            )

        paths = (folder / "files" / name for name in names)
        with in_flight.Pool() as pool:
            for at in range(0, len(files), _AT_ONCE):
                list(pool.map(partial(_fetch, pool), files[at : at + _AT_ONCE], paths))

    state = states.digest(file.state() for file in files)
    return unpacked.of_objects([origin], state, "download v1", write) / "files"


def _fetch(pool: in_flight.Pool, file: File, path: Path) -> None:
    def write(offset: int, piece: bytes) -> None:
        if pool.is_over:  # by an interrupt, or by another file's failure
            raise FeedbenchError("The copy was given up.")
        try:
            target.seek(offset)
            target.write(piece)
        except OSError as error:
            raise FeedbenchError(
                f"Cannot write a copy of {file}: {error.strerror}. "
                "Free some space or set FEEDBENCH_HOME to another folder."
            ) from error

    assert isinstance(file, RemoteFile)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as target:
        file.copy(write)
