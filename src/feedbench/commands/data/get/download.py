"""Downloads a dataset by its card. No file appears until all of them have been checked."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import BinaryIO
from urllib.parse import quote

import pooch
import requests
from filelock import FileLock

from feedbench import home
from feedbench.commands.data.get.cards import Card, CardFile
from feedbench.errors import FeedbenchError

Progress = Callable[[str, int, int | None], None]  # a file's name, its bytes so far, and its size
TIMEOUT_S = 30  # of silence
_BLOCK_BYTES = 1 << 16


class _MirrorFailed(Exception):
    """Says why one mirror did not deliver a file."""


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
    return has_its_size and pooch.file_hash(str(path)) == file.sha256.lower()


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
        progress(file.name, 0, file.bytes)
        try:
            with (partial / file.name).open("wb") as copy:
                _Transfer(file, copy, progress).run(address)
                os.fsync(copy.fileno())
            if (digest := pooch.file_hash(str(partial / file.name))) == file.sha256.lower():
                return mirror
            raise _MirrorFailed(f"its checksum is {digest}, not the card's {file.sha256}")
        except _MirrorFailed as failure:
            failures.append(f"\n  {address}: {failure}")
    raise FeedbenchError(
        f"Cannot download {file.name}, so nothing was kept.{''.join(failures)}\n"
        f"Check the network and any https_proxy and try again, or put the files in {folder}."
    )


class _Transfer:
    """Takes what pooch downloads, reports its progress, and stops it at the card's size.

    `pooch.retrieve` would store any amount, in a file that only its owner can read.
    """

    def __init__(self, file: CardFile, copy: BinaryIO, progress: Progress) -> None:
        self._file, self._copy, self._progress, self.flush = file, copy, progress, copy.flush
        self._reply: requests.Response | None = None

    def run(self, address: str) -> None:
        download = pooch.HTTPDownloader(
            chunk_size=_BLOCK_BYTES,
            timeout=TIMEOUT_S,
            headers={"Accept-Encoding": "identity"},
            hooks={"response": self._on_reply},
        )
        try:
            download(address, self, None)
        except (requests.RequestException, ValueError) as error:
            raise _MirrorFailed(self._cause(error)) from error
        finally:
            if self._reply is not None:
                self._reply.close()
        if self._copy.tell() < self._file.bytes:
            raise _MirrorFailed(self._broke_off(self._copy.tell()))

    def write(self, block: bytes) -> None:
        if self._copy.tell() + len(block) > self._file.bytes:
            raise _MirrorFailed(f"it sent more than the card's {self._file.bytes:,} bytes")
        self._copy.write(block)
        self._progress(self._file.name, self._copy.tell(), self._file.bytes)

    def _on_reply(self, reply: requests.Response, **_: object) -> None:
        # Some servers label a .gz file so, and the card's checksum is of the bytes as stored.
        reply.raw.headers.discard("Content-Encoding")
        self._reply = None if reply.is_redirect else reply

    def _cause(self, error: BaseException) -> str:
        while error.__context__:  # each layer of the client wraps it in more words
            error = error.__context__
        reason = getattr(error, "strerror", None) or error
        if self._reply is None:
            return f"it cannot be reached ({reason})"
        if not self._reply.ok:
            return f"the server answered {self._reply.status_code} {self._reply.reason}"
        return f"{self._broke_off(self._reply.raw.tell())} ({reason})"

    def _broke_off(self, done: int) -> str:
        return f"it broke off after {done:,} of {self._file.bytes:,} bytes"
