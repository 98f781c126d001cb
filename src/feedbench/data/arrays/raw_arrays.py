"""Arrays whose values follow a header in one run of bytes, as in IDX and NumPy files."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from feedbench.data import limits
from feedbench.data.arrays.listed import Listed
from feedbench.data.files import streams, unpacked
from feedbench.data.stored import Array, MappedRows, Rows
from feedbench.errors import FeedbenchError

_BLOCK_BYTES = 1 << 24


@dataclass(frozen=True, eq=False, kw_only=True)
class RawArray(Listed):
    opened: Callable[[], AbstractContextManager[BinaryIO]]  # at the start of its header
    header_bytes: int
    offset: int | None = None  # of its values in the file, unless they are compressed
    fortran_order: bool = False

    @classmethod
    def joined(cls, parts: Sequence[Self], row_shape: tuple[int, ...]) -> Rows:
        """In memory if they are few, in place if they can be, and otherwise in a copy."""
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
            step = max(1, 4 * _BLOCK_BYTES * len(mapped) // self.nbytes)
            for start in range(0, len(mapped), step):
                copy.write(mapped[start : start + step].tobytes("C"))

    def _blocks(self) -> Iterator[bytes]:
        """To the stream's end, which is where its checksum is compared."""
        size = 0
        with self.opened() as stream:
            stream.read(self.header_bytes)
            while size <= self.nbytes and (block := stream.read(_BLOCK_BYTES)):
                size += len(block)
                yield block
        if flaw := size_flaw(self.nbytes, size):
            raise FeedbenchError(f"Cannot read {self}: {flaw}.")


def checked(array: RawArray) -> RawArray:
    """An array that is a whole file, once that file's size is known."""
    size = array.file.stat().st_size
    if streams.is_packed(array.file):
        streams.require_within_limit(array, array.nbytes, size)
        return array
    flaw = array.flaw or size_flaw(array.nbytes, size - array.header_bytes)
    return replace(array, offset=array.header_bytes, flaw=flaw)


def size_flaw(promised: int, held: int) -> str:
    if held == promised:
        return ""
    found = f"only {held:,}" if held < promised else "more"
    return f"its header promises {promised:,} bytes but it holds {found}. Export it again"
