"""Describes the arrays inside a file by their headers alone, and the formats that hold them."""

import math
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, Self

import numpy as np

from feedbench.data import limits
from feedbench.data.files import labels, streams, unpacked
from feedbench.data.files.choosing import PACKED, words
from feedbench.data.found import BadSample
from feedbench.data.registry import Format, Precedence
from feedbench.data.stored import BLOCK_BYTES, Array, MappedRows, Rows, rows_in_a_block
from feedbench.errors import FeedbenchError

_ABOUT_ARRAYS = re.compile(
    r"(.*[-_. ])?(mean|std|stats|labels?|classes|weights|model|checkpoint|embeddings?)(\W.*|_.*)"
)
_SUFFIX = re.compile(rf"(?i)([-._]idx\d?([-._][a-z]+)?|[-._]ubyte|\.[a-z]\w{{1,4}})?{PACKED}$")


@dataclass(frozen=True, eq=False)
class ListedArray:
    file: Path
    key: str  # empty where the file is one array
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    flaw: str = ""  # why it cannot be read, and the way on; it matters only if it is chosen

    @classmethod
    def joined(cls, parts: Sequence[Self], row_shape: tuple[int, ...]) -> Rows:
        """Returns the rows of these arrays, one after another."""
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.key} in {self.file}" if self.key else str(self.file)

    @property
    def short_name(self) -> str:
        return f"{self.key} in {self.file.name}" if self.key else self.file.name

    @property
    def full_name(self) -> str:
        return f"{stem(self.file)}/{self.key}"

    @property
    def own_name(self) -> str:
        return self.key or stem(self.file)

    @cached_property
    def own_words(self) -> frozenset[str]:
        return frozenset(words(self.own_name))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def require_readable(self) -> None:
        if self.flaw:
            raise FeedbenchError(f"Cannot read {self}: {self.flaw}.")
        if not self.shape or not self.nbytes:
            raise FeedbenchError(f"{self} holds no samples. Give --data another file.")
        if self.nbytes // self.shape[0] > limits.RECORD_BYTES:
            raise FeedbenchError(
                f"Each row of {self} is over the limit of {limits.RECORD_BYTES:,} bytes. "
                "Store smaller samples, along the first axis."
            )

    def as_labels(self) -> Array:
        if self.flaw:
            raise labels.unusable(str(self), self.flaw)
        self.require_readable()
        try:
            return labels.column(self.joined([self], self.shape[1:]), str(self))
        except BadSample as error:
            raise labels.unusable(*error.bad) from error


@dataclass(frozen=True, kw_only=True)
class ArrayFormat(Format):
    """Describes a format whose files hold arrays, any of which may be the samples or the labels."""

    name: str
    description: str  # what messages call its files
    file_name: str  # the files of a folder that are read have this pattern in their names
    list_arrays: Callable[[Path], Sequence[ListedArray]]
    precedence: Precedence = Precedence.CONTAINER
    keys_name_splits: bool = True

    def is_named_so(self, file: Path) -> bool:
        return bool(re.search(self.file_name, file.name, re.IGNORECASE))


def is_named_as_a_stray(file: Path, is_beside_images: bool) -> bool:
    return bool(_ABOUT_ARRAYS.fullmatch(file.name.lower()))


def stem(file: Path) -> str:
    return _SUFFIX.sub("", file.name, count=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class RawArray(ListedArray):
    """Describes an array whose values follow a header in one run, as in IDX and NumPy files."""

    opened: Callable[[], AbstractContextManager[BinaryIO]]  # at the start of its header
    header_bytes: int
    offset: int | None = None  # of its values in the file, unless they are compressed
    fortran_order: bool = False

    @classmethod
    def joined(cls, parts: Sequence[Self], row_shape: tuple[int, ...]) -> Rows:
        """Returns the rows in memory if they are few, else in place, or else in a copy."""
        first, shape = parts[0], (sum(part.shape[0] for part in parts), *row_shape)
        if sum(part.nbytes for part in parts) <= limits.HELD_BYTES:
            arrays = [part._loaded().reshape(-1, *row_shape) for part in parts]
            whole = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
            return np.ascontiguousarray(whole, first.dtype.newbyteorder("="))
        if len(parts) == 1 and first.offset is not None and not first.fortran_order:
            return MappedRows(str(first.file.absolute()), shape, first.dtype, first.offset)

        def write(folder: Path) -> None:
            with (folder / "rows").open("wb") as copy:
                for part in parts:
                    part._copy_rows(copy, folder)

        how = f"rows v1 of {[part.key for part in parts]}"
        folder = unpacked.once([part.file for part in parts], how, write)
        return MappedRows(str(folder / "rows"), shape, first.dtype)

    def _loaded(self) -> Array:
        values = bytearray()
        for block in self._blocks():
            values += block
        return np.ndarray(self.shape, self.dtype, values, order="F" if self.fortran_order else "C")

    def _copy_rows(self, copy: BinaryIO, folder: Path) -> None:
        if shutil.disk_usage(folder).free < self.nbytes:
            raise OSError(0, f"it needs {self.nbytes:,} bytes")
        if not self.fortran_order:
            copy.writelines(self._blocks())
            return
        with tempfile.TemporaryFile(dir=folder) as columns:
            columns.writelines(self._blocks())
            columns.flush()
            mapped = np.memmap(columns, self.dtype, "r", shape=self.shape, order="F")
            step = rows_in_a_block(mapped, 4 * BLOCK_BYTES)
            for start in range(0, len(mapped), step):
                copy.write(mapped[start : start + step].tobytes("C"))

    def _blocks(self) -> Iterator[bytes]:
        """Yields the values up to the stream's end, which is where its checksum is compared."""
        size = 0
        with self.opened() as stream:
            stream.read(self.header_bytes)
            while size <= self.nbytes and (block := stream.read(BLOCK_BYTES)):
                size += len(block)
                yield block
        if flaw := size_flaw(self.nbytes, size):
            raise FeedbenchError(f"Cannot read {self}: {flaw}.")


def with_size_checked(array: RawArray) -> RawArray:
    """Returns an array that is a whole file, with a flaw if the file's size does not fit it."""
    size = array.file.stat().st_size
    if streams.unpacker_of(array.file):
        streams.require_within_limit(array, array.nbytes, size)
        return array
    flaw = array.flaw or size_flaw(array.nbytes, size - array.header_bytes)
    return replace(array, offset=array.header_bytes, flaw=flaw)


def size_flaw(promised: int, held: int) -> str:
    if held == promised:
        return ""
    found = f"only {held:,}" if held < promised else "more"
    return f"its header promises {promised:,} bytes but it holds {found}. Export it again"
