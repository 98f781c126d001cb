"""Reads the rows of an HDF5 array in place, through h5py."""

import functools
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from feedbench.data.found import Bad
from feedbench.data.scanning import BadRows
from feedbench.data.stored import Array, StoredRows
from feedbench.errors import FeedbenchError

DAMAGE = (OSError, KeyError, ValueError, TypeError, RuntimeError, OverflowError, MemoryError)
_MOST_OPEN_FILES = 128
_SPAN_BYTES = 1 << 26  # a run is read far faster than some of its rows, but must fit in memory
_LOCK = threading.RLock()  # h5py runs one call at a time anyway


class Part(NamedTuple):
    path: str
    key: str
    shape: tuple[int, ...]
    packed_rows: int  # how many are unpacked together; 1 where a row can be read alone
    cache_bytes: int


class Hdf5Rows(StoredRows):
    reader = "h5py"

    def __init__(self, parts: Sequence[Part], row_shape: tuple[int, ...], dtype: Any) -> None:
        self.parts = tuple(parts)
        self._starts = np.cumsum([0, *(part.shape[0] for part in parts)]).tolist()
        super().__init__(parts[0].path, (self._starts[-1], *row_shape), np.dtype(dtype))

    @property
    def files(self) -> list[str]:
        return [part.path for part in self.parts]

    def stay_unmapped(self) -> None:
        """Does nothing, since h5py maps nothing."""

    def _open(self) -> dict[int, Any]:
        return {}  # each part's dataset, once it is needed

    def _read(self, handle: dict[int, Any], places: Array) -> Array:
        wanted, order = np.unique(places, return_inverse=True)
        rows = np.empty((len(wanted), *self.parts[0].shape[1:]), self.dtype)
        edges = np.searchsorted(wanted, self._starts).tolist()
        with _LOCK:
            for number in np.flatnonzero(np.diff(edges)).tolist():
                share = slice(edges[number], edges[number + 1])
                self._fill(rows[share], handle, number, wanted[share] - self._starts[number])
        return rows[order.reshape(-1)].reshape(*places.shape, *self.stored_shape[1:])

    def _read_run(self, handle: dict[int, Any], start: int, stop: int) -> Array:
        if len(self.parts) == 1 and stop > start:
            try:
                with _LOCK:
                    run: Array = self._dataset(handle, 0)[start:stop]
                return run.astype(self.dtype, copy=False).reshape(-1, *self.stored_shape[1:])
            except DAMAGE:
                pass  # reading it chunk by chunk finds the rows to name
        return self._read(handle, np.arange(start, stop))

    def _fill(self, rows: Array, handle: dict[int, Any], number: int, wanted: Array) -> None:
        """Reads rows with one call for each chunk or run. One for all would take quadratic time."""
        dataset, band = self._dataset(handle, number), self.parts[number].packed_rows
        apart = np.diff(wanted // band) > (0 if band > 1 else 1)
        edges, places = [0, *(np.flatnonzero(apart) + 1).tolist(), len(wanted)], wanted.tolist()
        for begin, end in pairwise(edges):
            first, stop = places[begin], places[end - 1] + 1
            try:
                if stop - first == end - begin:
                    rows[begin:end] = dataset[first:stop]
                elif (stop - first) * rows.strides[0] <= _SPAN_BYTES:
                    rows[begin:end] = dataset[first:stop][wanted[begin:end] - first]
                else:
                    rows[begin:end] = dataset[places[begin:end]]
            except DAMAGE as error:
                if band > 1 or end - begin == 1:
                    raise self._bad_rows(number, first - first % band, error) from error
                for at in range(begin, end):
                    self._fill(rows[at : at + 1], handle, number, wanted[at : at + 1])

    def _dataset(self, handle: dict[int, Any], number: int) -> Any:
        if number not in handle:
            if len(handle) >= _MOST_OPEN_FILES:
                handle.popitem()
            part = self.parts[number]
            with explained(part.path):
                dataset = open_file(part.path, part.cache_bytes)[part.key]
                if (dataset.shape, dataset.dtype.newbyteorder("=")) != (part.shape, self.dtype):
                    raise ValueError("it has changed since it was listed")
            handle[number] = dataset
        return handle[number]

    def _bad_rows(self, number: int, first: int, error: Exception) -> BadRows:
        part, start = self.parts[number], self._starts[number]
        last = min(first + part.packed_rows, part.shape[0]) - 1
        which = f"rows {first:,} to {last:,}" if last > first else f"row {first:,}"
        bad = BadRows.of(Bad(f"{which} of {part.key} in {part.path}", f"HDF5 says: {error}"))
        bad.places = range(start + first, start + last + 1)
        return bad


def open_file(path: str, cache_bytes: int | None = None) -> Any:
    """Opens an HDF5 file, which closes when nothing refers to it or to its arrays any more."""
    h5py = _h5py()
    try:
        return h5py.File(path, "r", locking=False, rdcc_nbytes=cache_bytes)
    except OSError as error:
        if "locking" not in str(error):
            raise
        return h5py.File(path, "r")  # this process has it open already, with a lock


@functools.cache
def _h5py() -> Any:
    import h5py

    # A fork in the middle of a read would leave the lock held. Hooks run last first, so this one
    # must be added after h5py's own, or a fork would take the two locks in the other order.
    if hasattr(os, "fork"):
        os.register_at_fork(
            before=_LOCK.acquire, after_in_parent=_LOCK.release, after_in_child=_LOCK.release
        )
    return h5py


@contextmanager
def explained(path: object) -> Iterator[None]:
    """Holds h5py's lock, and turns its errors into one that names the file."""
    try:
        with _LOCK:
            yield
    except DAMAGE as error:
        raise FeedbenchError(
            f"Cannot read {path} as HDF5: {error}. Check the file, or export it again."
        ) from error
