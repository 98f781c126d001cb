"""Groups a tar file's members into samples, and names damage at which tarfile silently stops."""

import os
import tarfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from feedbench.data import limits
from feedbench.data.files import streams
from feedbench.data.files.listing import IMAGE_SUFFIXES
from feedbench.data.records.shard import CUT, Shard
from feedbench.data.storage.file import File
from feedbench.errors import FeedbenchError

_FIRST_MEMBERS, _SMALL_BYTES = 16, 16_384
_BLOCK = tarfile.BLOCKSIZE
_MAGIC, _MAGIC_OFFSET = b"ustar", 257
_DAMAGE = (tarfile.TarError, ValueError, IndexError, OverflowError, MemoryError, RecursionError)


class Member(NamedTuple):
    file: File
    offset: int
    size: int
    name: str
    contents: bytes | None  # of a small one in object storage, which came with its header

    def read(self) -> bytes:
        return self.file.read(self.offset, self.size) if self.contents is None else self.contents


class TarSample(NamedTuple):
    fields: dict[str, Member]  # by suffix, in lower case
    causes: dict[str, str]  # why some of them cannot be read


def samples(shard: Shard, enough: Callable[[int], bool] | None = None) -> list[TarSample | str]:
    """Returns each sample, or why some are lost. Members may be in any order.

    It stops early if `enough` says so of the number that it has found.
    """
    found: list[TarSample | str] = []
    by_name: dict[str, TarSample] = {}
    with shard.opened() as stream:
        for member in _members(stream, shard.plain.size):
            if enough and enough(len(found)):
                break
            if isinstance(member, str):
                found.append(member)
                continue
            folder, _, base = member.name.rpartition("/")
            stem, _, suffix = base.partition(".")
            if member.isdir() or not stem or not (suffix := suffix.lower()):
                continue
            if (name := f"{folder}/{stem}") not in by_name or suffix in by_name[name].fields:
                by_name[name] = TarSample({}, {})
                found.append(by_name[name])
            fields, causes = by_name[name]
            contents, offset, size = None, member.offset_data, member.size
            is_image = f".{suffix}".endswith(IMAGE_SUFFIXES)
            if shard.plain.is_remote and size <= _SMALL_BYTES and not is_image:
                stream.seek(offset)
                contents = stream.read(size)
            fields[suffix] = Member(shard.plain, offset, size, member.name, contents)
            if not member.isreg() or member.issparse():
                causes[suffix] = f"{member.name} is a link or another special member"
            elif member.size > limits.RECORD_BYTES:
                causes[suffix] = f"{member.name} is over the limit of {limits.RECORD_BYTES:,} bytes"
    if shard.damage:
        found = [each for each in found if each != CUT] + [shard.damage]
    return found


def _members(stream: BinaryIO, end: int) -> Iterator[tarfile.TarInfo | str]:
    """Yields each member, or why some are lost. It reads on past damage and archives' ends."""
    offset = 0
    while True:
        stream.seek(offset)
        try:
            archive = tarfile.TarFile(fileobj=stream)
            while (member := archive.next()) and member.size >= 0 and archive.offset > offset:
                archive.members.clear()  # type: ignore[attr-defined]
                if (offset := archive.offset) > end:
                    yield CUT
                    return
                yield member
        except _DAMAGE:
            pass
        stream.seek(offset)
        if len(block := stream.read(_BLOCK)) < _BLOCK:
            yield CUT
            return
        damaged, start = any(block), offset
        while (block := stream.read(_BLOCK)) and not block.startswith(_MAGIC, _MAGIC_OFFSET):
            damaged = damaged or any(block)
        offset = stream.tell() - len(block)
        if damaged:
            yield f"the {offset - start:,} bytes from byte {start:,} have no valid tar header"
        if not block:
            return


def is_labelled_shard(archive: Path) -> bool:
    """Returns whether an archive starts with labelled images, and is not unpacked beside itself."""
    members = _first_members(archive)
    images = [member for member in members if member.lower().endswith(IMAGE_SUFFIXES)]
    others = {_key(member) for member in members if member not in images}
    if not any(_key(image) in others for image in images):
        return False
    places = (archive.parent, archive.parent / archive.name.partition(".")[0])
    return not any(os.path.lexists(place / images[0]) for place in places)


def holds_a_folder(archive: Path) -> bool:
    """Returns whether its files stand alone in folders, where a shard's come in pairs or loose."""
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
                end = member.offset_data + member.size
                if number >= _FIRST_MEMBERS or end > limits.RECORD_BYTES:
                    break
    except (FeedbenchError, tarfile.TarError):
        pass  # if it is the data, its reader names the damage
    return names
