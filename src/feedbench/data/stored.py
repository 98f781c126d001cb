"""Defines arrays that stay on disk, index like NumPy's by rows, and pickle as their names."""

import copy
import math
import mmap
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedbench.data import limits
from feedbench.errors import FeedbenchError

Array = NDArray[Any]
BLOCK_BYTES = 1 << 24  # so much is read at a time, which bounds memory
_TAKES_ADVICE = hasattr(mmap, "MADV_RANDOM")  # not on Windows


class StoredRows(ABC):
    reader = "NumPy"  # what Python reads them with

    def __init__(self, path: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.path, self.stored_shape, self.dtype = path, shape, dtype.newbyteorder("=")
        self.places: Array | None = None  # in the file, if these are only some of its rows
        self._handle: tuple[int, Any] | None = None
        self._stays_unmapped = False

    @abstractmethod
    def _open(self) -> Any:
        """Returns the handle that `_read` needs. Each process opens its own."""

    @abstractmethod
    def _read(self, handle: Any, places: Array) -> Array:
        """Returns a new array of these rows of the file, which come in any order and may repeat."""

    def _read_run(self, handle: Any, start: int, stop: int) -> Array:
        return self._read(handle, np.arange(start, stop))

    @property
    def files(self) -> list[str]:
        return [self.path]

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self), *self.stored_shape[1:])

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return self.stored_shape[0] if self.places is None else len(self.places)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            run = range(len(self))[index]
            if self.places is None and run.step == 1:
                return self._read_run(self._opened(), run.start, max(run.start, run.stop))
            return self.take(np.array(run, np.int64))
        return self.take([index])[0] if np.ndim(index) == 0 else self.take(index)

    def take(self, rows: Any, axis: int = 0) -> Array:
        assert axis == 0
        taken = self._read(self._opened(), self._places_of(rows))
        if self._stays_unmapped:
            self.release()
        return taken

    def select(self, rows: Array) -> Self:
        """Returns a view of these rows, without reading them."""
        selected = copy.copy(self)
        selected.places = self._places_of(rows)
        return selected

    def release(self) -> None:
        self._handle = None

    def stay_unmapped(self) -> None:
        """Unmaps the file after each read, since a mapped page cannot leave the page cache."""
        self._stays_unmapped = True
        self.release()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_handle": None}

    def _places_of(self, rows: Any) -> Array:
        rows = np.asarray(rows, np.int64)
        if rows.size and not -len(self) <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"{self.path} has {len(self):,} rows")
        places: Array = rows % len(self) if self.places is None else self.places[rows]
        return places

    def _opened(self) -> Any:
        if (handle := self._handle) is None or handle[0] != os.getpid():
            try:
                handle = self._handle = os.getpid(), self._open()
            except (OSError, ValueError, TypeError, KeyError) as error:
                cause = getattr(error, "strerror", None) or "it has changed since it was listed"
                raise FeedbenchError(
                    f"Cannot read {self.path}: {cause}. Check it, then make the workload again."
                ) from error
        return handle[1]


class MappedRows(StoredRows):
    """Maps a C-ordered array that starts `offset` bytes into a file."""

    def __init__(self, path: str, shape: tuple[int, ...], dtype: Any, offset: int = 0) -> None:
        super().__init__(path, shape, np.dtype(dtype))
        self._stored_dtype, self._offset = np.dtype(dtype), offset

    def _open(self) -> Array:
        with Path(self.path).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if _TAKES_ADVICE:
            mapped.madvise(mmap.MADV_RANDOM)  # or each row that is not cached reads half a megabyte
        return np.ndarray(self.stored_shape, self._stored_dtype, mapped, self._offset)

    def _read(self, handle: Array, places: Array) -> Array:
        if places.ndim == 1 and len(places) > 1 and (np.diff(places) == 1).all():
            return self._read_run(handle, int(places[0]), int(places[-1]) + 1)
        if _TAKES_ADVICE and (size := handle.strides[0]) > mmap.PAGESIZE:
            mapped: Any = handle.base
            for place in places.ravel().tolist():  # whole rows at once, and not a page at a time
                page, before = divmod(self._offset + place * size, mmap.PAGESIZE)
                mapped.madvise(mmap.MADV_WILLNEED, page * mmap.PAGESIZE, before + size)
        # Not `take`, which would first copy all of an array that is not aligned.
        rows: Array = handle[places].astype(self.dtype, copy=False)
        return rows

    def _read_run(self, handle: Array, start: int, stop: int) -> Array:
        """Reads consecutive rows through the file, where the kernel reads ahead."""
        run, offset = handle[start:stop], self._offset + start * handle.strides[0]
        rows = np.fromfile(self.path, run.dtype, run.size, offset=offset).reshape(run.shape)
        return rows.astype(self.dtype, copy=False)


Rows = Array | StoredRows


def loaded_if_small(rows: StoredRows) -> Rows:
    """Returns the rows in memory if they are few, as any training script would hold them."""
    if rows.nbytes > limits.HELD_BYTES:
        return rows
    whole = np.empty(rows.shape, rows.dtype)
    for run in runs(len(rows), rows_in_a_block(rows)):
        whole[run.start : run.stop] = rows[run.start : run.stop]
    return whole


def blocks(rows: Rows) -> Iterator[Array]:
    """Yields all the rows in order, a bounded block at a time."""
    return (rows[run.start : run.stop] for run in runs(len(rows), rows_in_a_block(rows)))


def rows_in_a_block(rows: Rows, block_bytes: int = BLOCK_BYTES) -> int:
    return max(1, block_bytes * len(rows) // max(1, rows.nbytes))


def runs(count: int, length: int) -> list[range]:
    """Cuts the numbers below `count` into runs of this length. There is always at least one."""
    return [range(count)[start : start + length] for start in range(0, max(1, count), length)]


def spread_rows(count: int, most: int) -> Array:
    """Returns a random row from each equal stretch, so that no sorting or cycle can mislead."""
    edges = np.arange(min(count, most) + 1) * count // min(count, most)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])
