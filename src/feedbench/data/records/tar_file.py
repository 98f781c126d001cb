"""A tar file's members grouped by name, and its damage, at which tarfile would silently stop."""

import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

from feedbench.data import limits
from feedbench.data.files import streams
from feedbench.data.records.shard import CUT, Shard
from feedbench.data.span import Span

_BLOCK = tarfile.BLOCKSIZE
_MAGIC, _MAGIC_OFFSET = b"ustar", 257
_DAMAGE = (tarfile.TarError, ValueError, IndexError, OverflowError, MemoryError, RecursionError)


class Sample(NamedTuple):
    fields: dict[str, Span]  # by suffix, in lower case
    causes: dict[str, str]  # why some of them cannot be read


def samples(shard: Shard) -> list[Sample | str]:
    """Each sample, or why some are lost. Members need not be in order, as `tar cf` leaves them."""
    found: list[Sample | str] = []
    by_name: dict[str, Sample] = {}
    path = str(shard.plain)
    with streams.opened_with(shard.plain, None) as stream:
        for member in _members(shard.plain, stream):
            if isinstance(member, str):
                found.append(member)
                continue
            folder, _, base = member.name.rpartition("/")
            stem, _, suffix = base.partition(".")
            if member.isdir() or not stem or not (suffix := suffix.lower()):
                continue
            if (name := f"{folder}/{stem}") not in by_name or suffix in by_name[name].fields:
                by_name[name] = Sample({}, {})
                found.append(by_name[name])
            fields, causes = by_name[name]
            fields[suffix] = Span(path, member.offset_data, member.size, member.name)
            if not member.isreg() or member.issparse():
                causes[suffix] = f"{member.name} is a link or another special member"
            elif member.size > limits.RECORD_BYTES:
                causes[suffix] = f"{member.name} is over the limit of {limits.RECORD_BYTES:,} bytes"
    if shard.damage:
        found = [each for each in found if each != CUT] + [shard.damage]
    return found


def _members(file: Path, stream: BinaryIO) -> Iterator[tarfile.TarInfo | str]:
    """Each member, or why some are lost. It reads on past damage, and past archives' ends."""
    offset, end = 0, file.stat().st_size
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
