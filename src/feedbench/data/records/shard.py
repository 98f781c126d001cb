"""Gives a file of records in a form that can be read at random."""

import gzip
import io
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, cast

from feedbench.data.files import streams, unpacked
from feedbench.data.storage.file import File

CUT = "the file is cut short here"
_HOP_BYTES = 12_288  # enough for the headers and the small members between two images


class Shard(NamedTuple):
    file: Path | File  # as the user knows it. Only an object is a File.
    plain: File  # the file itself, or its unpacked copy
    damage: str = ""  # why that copy ends early

    @classmethod
    def of(cls, file: Path, unpacker: streams.Unpacker | None) -> Self:
        """Returns a file as a shard. A compressed one is unpacked once, as far as it is sound."""
        if unpacker is None:
            return cls(file, _whole(file))

        def write(folder: Path) -> None:
            damage = _unpack(file, unpacker, folder / "shard")
            if damage == CUT and streams.head(file, 2) == b"\x1f\x8b":
                # The faster library drops what it had unpacked just before the cut.
                damage = _unpack(file, gzip.open, folder / "shard")
            (folder / "damage").write_text(damage)

        folder = unpacked.once([file], "shard v1", write)
        return cls(file, _whole(folder / "shard"), streams.head(folder / "damage", 1000).decode())

    def opened(self) -> AbstractContextManager[BinaryIO]:
        if self.plain.is_remote:
            return io.BufferedReader(cast(io.RawIOBase, self.plain.open()), _HOP_BYTES)
        return streams.opened_with(Path(self.plain.location), None)


def _whole(path: Path) -> File:
    return File(str(path.absolute()), path.stat().st_size)


def _unpack(file: Path, unpacker: streams.Unpacker, target: Path) -> str:
    """Unpacks a file into `target`, and returns why that ends early, if it does."""
    with streams.opened_with(file, unpacker) as stream, target.open("wb") as copy:
        try:
            while block := stream.read1():  # type: ignore[attr-defined]
                copy.write(block)
        except streams.Damaged as error:
            if isinstance(error.__cause__, EOFError):
                return CUT
            if getattr(error.__cause__, "errno", None):
                raise  # the disk's fault, which may pass
            copy.truncate(0)  # any byte could be the wrong one
            return f"the whole file is lost, since it is damaged ({error.__cause__})"
    return ""
