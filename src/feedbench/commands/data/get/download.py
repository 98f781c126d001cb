"""Downloads a dataset by its card. No file appears until all of them have been checked."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import urlopen

from filelock import FileLock

from feedbench import home
from feedbench.commands.data.get import cards
from feedbench.commands.data.get.cards import Card, File
from feedbench.errors import FeedbenchError

Progress = Callable[[str, int, int | None], None]  # a file's name, its bytes so far, and its size
TIMEOUT_S = 30  # of silence
_BLOCK_BYTES = 1 << 16


class _Failed(Exception):
    """Why one mirror did not deliver."""


def get(
    name_or_card: str | os.PathLike[str] | Card,
    directory: Path | None = None,
    progress: Progress = lambda name, done, size: None,
) -> Path:
    """The folder that holds its files, by default one in feedbench's home."""
    card = name_or_card if isinstance(name_or_card, Card) else cards.load(name_or_card)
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


def _is_whole(path: Path, file: File) -> bool:
    if not path.is_file() or path.stat().st_size != file.bytes:
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256.lower()


def _fill(folder: Path, card: Card, files: Sequence[File], progress: Progress) -> None:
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


def _fetch(file: File, mirrors: list[str], partial: Path, folder: Path, progress: Progress) -> str:
    """The mirror that delivered it."""
    failures = []
    for mirror in mirrors:
        address, digest = f"{mirror.rstrip('/')}/{quote(file.name)}", hashlib.sha256()
        progress(file.name, 0, file.bytes)
        try:
            with (partial / file.name).open("wb") as copy:
                for block in _blocks(address, file.bytes):
                    copy.write(block)
                    digest.update(block)
                    progress(file.name, copy.tell(), file.bytes)
                copy.flush()
                os.fsync(copy.fileno())
            if digest.hexdigest() == file.sha256.lower():
                return mirror
            raise _Failed(f"its checksum is {digest.hexdigest()}, not the card's {file.sha256}")
        except _Failed as failure:
            failures.append(f"\n  {address}: {failure}")
    raise FeedbenchError(
        f"Cannot download {file.name}, so nothing was kept.{''.join(failures)}\n"
        f"Check the network and any https_proxy and try again, or put the files in {folder}."
    )


def _blocks(address: str, size: int) -> Iterator[bytes]:
    done, reply = 0, None
    try:
        with urlopen(address, timeout=TIMEOUT_S) as reply:
            while block := reply.read1(_BLOCK_BYTES):
                if (done := done + len(block)) > size:
                    raise _Failed(f"it sent more than the card's {size:,} bytes")
                yield block
    except HTTPError as error:
        error.close()
        raise _Failed(f"the server answered {error.code} {error.reason}") from error
    except (OSError, HTTPException, ValueError) as error:
        reason = getattr(error, "reason", error)
        stage = (
            f"it broke off after {done:,} of {size:,} bytes" if reply else "it cannot be reached"
        )
        raise _Failed(f"{stage} ({getattr(reason, 'strerror', None) or reason})") from error
    if done < size:
        raise _Failed(f"it broke off after {done:,} of {size:,} bytes")
