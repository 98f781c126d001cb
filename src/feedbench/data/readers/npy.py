"""Reads NumPy's .npy and .npz files. Only their headers are parsed, so nothing is unpickled."""

import lzma
import struct
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, cast

from numpy.lib import format as npy_format

from feedbench.data.arrays import reading
from feedbench.data.arrays.listed import (
    ArrayFormat,
    RawArray,
    is_named_as_a_stray,
    size_flaw,
    with_size_checked,
)
from feedbench.data.files import streams
from feedbench.data.files.choosing import PACKED
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.registry import SniffedFile
from feedbench.data.rows import ArraySource
from feedbench.errors import FeedbenchError

_PICKLED = (
    "it holds pickled Python objects, which feedbench never loads. Save it as an array of "
    "numbers or of str"
)
_ZIP_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, lzma.LZMAError, struct.error),
    *(OSError, EOFError, ValueError, RuntimeError),  # the last is for a password
)
_ZIP_HEADER = struct.Struct("<26xHH")  # a member's, which ends in the sizes of what follows it


def read(path: Path, hints: Hints = NO_HINTS) -> ArraySource:
    return reading.read(path, hints, FORMAT)[0]


def list_arrays(file: Path) -> list[RawArray]:
    if streams.head(file, 2) != b"PK":
        return [with_size_checked(_described(file, "", partial(streams.opened, file)))]
    with _archive(file) as archive:
        return [
            _member(file, archive, member)
            for member in archive.infolist()
            if member.filename.endswith(".npy") and not Path(member.filename).name.startswith(".")
        ]


def _member(file: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> RawArray:
    key = member.filename.removesuffix(".npy")
    array = _described(file, key, lambda: cast(BinaryIO, archive.open(member)))
    flaw = array.flaw or size_flaw(array.nbytes, member.file_size - array.header_bytes)
    size, offset = file.stat().st_size, None
    if member.compress_type == zipfile.ZIP_STORED:
        with streams.opened_with(file, None) as stream:
            stream.seek(member.header_offset)
            skipped = sum(_ZIP_HEADER.unpack(stream.read(_ZIP_HEADER.size)))
        offset = member.header_offset + _ZIP_HEADER.size + skipped + array.header_bytes
        flaw = flaw or size_flaw(array.nbytes, min(array.nbytes, size - offset))
    else:
        streams.require_within_limit(array, member.file_size, size)
    return replace(array, opened=partial(_opened_member, file, member), flaw=flaw, offset=offset)


def _described(
    file: Path, key: str, opened: Callable[[], AbstractContextManager[BinaryIO]]
) -> RawArray:
    with opened() as stream, warnings.catch_warnings(action="ignore"):
        try:
            if npy_format.read_magic(stream) == (1, 0):
                shape, fortran_order, dtype = npy_format.read_array_header_1_0(stream)
            else:
                shape, fortran_order, dtype = npy_format.read_array_header_2_0(stream)
            if min(shape, default=0) < 0 or dtype.subdtype:
                raise ValueError(shape)
        except (ValueError, SyntaxError, TypeError, MemoryError, tokenize.TokenError) as error:
            raise FeedbenchError(
                f"Cannot read {file}: it has no valid NumPy header. Write it with numpy.save or "
                "numpy.savez; feedbench never loads a pickle."
            ) from error
        return RawArray(
            file=file,
            key=key,
            shape=shape,
            dtype=dtype,
            flaw=_PICKLED if dtype.hasobject else "",
            opened=opened,
            header_bytes=stream.tell(),
            fortran_order=fortran_order and len(shape) > 1,
        )


@contextmanager
def _opened_member(file: Path, member: zipfile.ZipInfo) -> Iterator[BinaryIO]:
    with _archive(file) as archive, archive.open(member) as stream:
        yield cast(BinaryIO, stream)


@contextmanager
def _archive(file: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield archive
    except _ZIP_DAMAGE as error:
        raise streams.Damaged.of(file, f"it is damaged ({error})") from error


def _matches_bytes(file: SniffedFile) -> bool:
    if not file.start.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return file.start.startswith(npy_format.MAGIC_PREFIX)
    try:
        with _archive(file.path) as archive:
            members = archive.namelist()
    except FeedbenchError:
        return file.suffix == ".npz"  # reading it names the damage
    return bool(members) and all(name.endswith(".npy") for name in members)


FORMAT = ArrayFormat(
    read=read,
    name="npy",
    description=".npy or .npz files",
    file_name=rf"\.(npy{PACKED}|npz)$",
    list_arrays=list_arrays,
    matches_bytes=_matches_bytes,
    usual_name=r"\.np[yz]\b",
    sure_name=r"\.np[yz]$",
    may_be_stray=is_named_as_a_stray,
    chooses_by_name=True,
    may_encode_text=True,
)
