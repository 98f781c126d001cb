"""Tells a WebDataset shard from a tar archive that was left beside the data."""

import os
import tarfile
from pathlib import Path

from feedbench.data import limits
from feedbench.data.files import streams
from feedbench.data.files.listing import IMAGE_SUFFIXES, Listing
from feedbench.errors import FeedbenchError

_MEMBERS = 16


def is_shard(folder: Listing, name: str) -> bool:
    """Whether it starts with images that have labels, and has not been unpacked in `folder`."""
    members = _first_members(folder.path / name)
    images = [member for member in members if member.lower().endswith(IMAGE_SUFFIXES)]
    others = {_key(member) for member in members if member not in images}
    if not any(_key(image) in others for image in images):
        return False
    places = (folder.path, folder.path / name.partition(".")[0])
    return not any(os.path.lexists(place / images[0]) for place in places)


def holds_a_folder(archive: Path) -> bool:
    """Whether its files stand alone in folders, where a shard's come in pairs or loose."""
    keys = [_key(member) for member in _first_members(archive)]
    return len(set(keys)) == len(keys) and any(folder not in ("", ".") for folder, _ in keys)


def _key(member: str) -> tuple[str, str]:
    folder, _, name = member.rpartition("/")
    return folder, name.partition(".")[0]


def _first_members(archive: Path) -> list[str]:
    names: list[str] = []
    try:
        with streams.opened(archive) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            for number, member in enumerate(tar):
                if member.isfile() and not Path(member.name).name.startswith("."):
                    names.append(member.name.lstrip("/"))
                if number >= _MEMBERS or member.offset_data + member.size > limits.RECORD_BYTES:
                    break
    except (FeedbenchError, tarfile.TarError):
        pass  # if it is the data, its reader names the damage
    return names
