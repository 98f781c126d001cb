"""Downloads a dataset by its card. No file appears until all of them have been checked."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from urllib.parse import quote

import requests
from filelock import FileLock

from feedbench import home
from feedbench.commands.data.get.cards import Card, CardFile
from feedbench.errors import FeedbenchError

Progress = Callable[[str, int, int | None], None]  # a file's name, its bytes so far, and its size
TIMEOUT_S = 30  # of silence
_BLOCK_BYTES = 1 << 16


def get(
    card: Card,
    directory: Path | None = None,
    progress: Progress = lambda name, done, size: None,
) -> Path:
    """Downloads the files that are missing, and returns their folder, by default in the home."""
    own_folder = home.folder("datasets")
    folder = Path(os.path.realpath(directory)) if directory else own_folder / card.name
    lock = hashlib.sha256(os.fsencode(os.path.realpath(folder))).hexdigest()[:16]
    try:
        with FileLock(own_folder / f".{lock}.lock"):
            needed = [file for file in card.files if not _is_whole(folder / file.name, file)]
            in_the_way = [file for file in needed if os.path.lexists(folder / file.name)]
            if directory and in_the_way:
                raise FeedbenchError(
                    f"{folder / in_the_way[0].name} exists, and is not the file on the card. "
                    "Move it away, or choose another --directory."
                )
            if needed:
                _fill(folder, card, needed, progress)
    except OSError as error:
        raise FeedbenchError(
            f"Cannot write {card.name} to {folder}: {error.strerror or error}. "
            "Free some space, or choose another --directory."
        ) from error
    return folder


def _is_whole(path: Path, file: CardFile) -> bool:
    has_its_size = path.is_file() and path.stat().st_size == file.bytes
    return has_its_size and _checksum(path) == file.sha256.lower()


def _checksum(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _fill(folder: Path, card: Card, files: Sequence[CardFile], progress: Progress) -> None:
    is_new = not folder.exists()
    partial = (folder.parent if is_new else folder) / f".{folder.name}.partial"
    shutil.rmtree(partial, ignore_errors=True)  # what a killed download left
    try:
        partial.mkdir(parents=True)
        if shutil.disk_usage(partial).free < (size := sum(file.bytes for file in files)):
            raise OSError(f"it needs {size:,} bytes")
        mirrors = list(card.mirrors)
        for file in files:
            working = _fetch(file, mirrors, partial, folder, progress)
            mirrors = [working, *(each for each in mirrors if each != working)]
        if is_new:
            partial.rename(folder)
        else:
            for file in files:
                (partial / file.name).replace(folder / file.name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _fetch(
    file: CardFile, mirrors: list[str], partial: Path, folder: Path, progress: Progress
) -> str:
    """Downloads one file into `partial`, and returns the mirror that delivered it."""
    failures = []
    for mirror in mirrors:
        address = f"{mirror.rstrip('/')}/{quote(file.name)}"
        if not (failure := _transfer(address, file, partial / file.name, progress)):
            return mirror
        failures.append(f"\n  {address}: {failure}")
    raise FeedbenchError(
        f"Cannot download {file.name}, so nothing was kept.{''.join(failures)}\n"
        f"Check the network and any https_proxy and try again, or put the files in {folder}."
    )


def _transfer(address: str, file: CardFile, target: Path, progress: Progress) -> str | None:
    """Downloads a file to `target`, no further than the card's size. Returns any fault."""
    progress(file.name, 0, file.bytes)
    reply, headers = None, {"Accept-Encoding": "identity"}
    try:
        reply = requests.get(address, headers=headers, stream=True, timeout=TIMEOUT_S)
        with reply, target.open("wb") as copy:
            if not reply.ok:
                return f"the server answered {reply.status_code} {reply.reason}"
            # Some servers label a .gz file as encoded, and the checksum is of the bytes as stored.
            reply.raw.headers.discard("Content-Encoding")
            for block in reply.iter_content(_BLOCK_BYTES):
                if copy.tell() + len(block) > file.bytes:
                    return f"it sent more than the card's {file.bytes:,} bytes"
                copy.write(block)
                progress(file.name, copy.tell(), file.bytes)
            copy.flush()
            os.fsync(copy.fileno())
    except (requests.RequestException, ValueError) as error:
        stage = "it cannot be reached" if reply is None else _broke_off(reply.raw.tell(), file)
        return f"{stage} ({_first_cause(error)})"
    if (size := target.stat().st_size) < file.bytes:
        return _broke_off(size, file)
    if (digest := _checksum(target)) != file.sha256.lower():
        return f"its checksum is {digest}, not the card's {file.sha256}"
    return None


def _broke_off(done: int, file: CardFile) -> str:
    return f"it broke off after {done:,} of {file.bytes:,} bytes"


def _first_cause(error: BaseException) -> object:
    while error.__context__:  # each layer of the client wraps it in more words
        error = error.__context__
    return getattr(error, "strerror", None) or error
