"""Keeps fast_cached's samples by id, in a file that every process on a host maps and adds to.

Both of its files only grow: `samples` by each sample's bytes, and then `places` by a record of
where they are, with a checksum. A process checks a sample before it first serves it, and again
after any change to the file. So a killed writer, a lost write or an edit costs only those samples.
"""

import fcntl
import mmap
import os
import threading
import time
import warnings
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from isal.isal_zlib import crc32

from feedbench.cache.entry import MappedEntry
from feedbench.cache.meter import Counts, Meter
from feedbench.data.source import Array
from feedbench.machine import memory

ABSENT = -1
_PATIENCE_S, _RETRY_S = 2.0, 0.0002
_MAPPED_SHARE_OF_MEMORY = 0.5


def most_mapped_bytes() -> float:
    return _MAPPED_SHARE_OF_MEMORY * memory.room().limit


def _record_type(sides: int) -> np.dtype[Any]:
    return np.dtype([("id", "<i8"), ("offset", "<i8"), ("shape", "<u4", (sides,)), ("sum", "<u4")])


def checksum(row: int, sample: Array) -> int:
    """Returns a CRC of a sample with its id and shape, so no record can pass for another's."""
    seed = crc32(" ".join(map(str, (row, *sample.shape))).encode())
    return int(crc32(sample.data.cast("B") if sample.size else b"", seed))


class MappedCache:
    def __init__(
        self,
        entry: MappedEntry,
        form: tuple[int, int, np.dtype[Any]],
        budget: float,
        most_mapped: float,
        meter: Meter,
    ) -> None:
        """Opens an entry's files.

        `form` is the number of samples, of each one's sides, and their dtype. A file of more than
        `most_mapped` bytes is read and not mapped, since a fault would read far around it.
        """
        count, sides, self.dtype = form
        self._entry, self._budget, self._most_mapped = entry, budget, most_mapped
        self._meter, self._pid = meter, os.getpid()
        access = os.O_RDONLY if entry.is_read_only else os.O_RDWR | os.O_CREAT
        self._samples, self._places = (
            os.open(path, access, 0o600) for path in (entry.samples, entry.places)
        )
        self._hold = entry.hold()
        weakref.finalize(self, _close, self._hold, self._samples, self._places).atexit = False
        self._records = np.zeros(count, _record_type(sides))
        self._records["offset"], self._absent, self._read_up_to = ABSENT, count, 0
        self._checked_in = np.zeros(count, np.uint32)  # the edition, which rises with each change
        self._edition, self._state = 0, (0, 0)
        self._mapping: mmap.mmap | None = None
        self._noting, self._adding = threading.Lock(), threading.Lock()
        self._patience_s, self.is_full = _PATIENCE_S, access == os.O_RDONLY

    @property
    def is_usable(self) -> bool:
        """Returns False if the files were deleted, or in a fork, which shares its parent's lock."""
        files = (self._samples, self._places)
        return self._pid == os.getpid() and all(os.fstat(file).st_nlink for file in files)

    @property
    def wants_more(self) -> bool:
        return bool(self._absent) and not self.is_full

    def look_up(self, ids: Array) -> "Lookup":
        with self._noting:
            self._note_new_records()  # first, or a newer one would seem to lie past the file's end
            state = os.fstat(self._samples)
            if (state.st_size, state.st_ctime_ns) != self._state:
                self._state, self._edition = (state.st_size, state.st_ctime_ns), self._edition + 1
            records, size = self._records[ids], state.st_size
            if size > self._most_mapped:
                self._mapping = None
            elif len(self._mapping or b"") < size and records["offset"].max() != ABSENT:
                self._mapping = mmap.mmap(self._samples, size, access=mmap.ACCESS_READ)
            return Lookup(self, ids, records, size)

    def add(self, ids: Array, samples: Sequence[Array], offsets_found: Array) -> None:
        """Stores samples, except those that others have added since `offsets_found` was read."""
        if self.is_full:
            return
        samples = [np.ascontiguousarray(sample, self.dtype) for sample in samples]
        records: Array = np.zeros(len(ids), self._records.dtype)
        records["id"], records["shape"] = ids, [sample.shape for sample in samples]
        records["sum"] = list(map(checksum, ids.tolist(), samples))
        try:
            with self._adding:  # the file's lock does not tell one thread from another
                if self._locked():
                    try:
                        self._append_new(records, samples, offsets_found)
                    finally:
                        fcntl.flock(self._places, fcntl.LOCK_UN)
        except OSError as error:
            if not self.is_full:
                self.is_full = True
                warnings.warn(
                    f"Cannot add to the cache in {self._entry.folder}: {error.strerror}. The "
                    "samples that are not in it will be made afresh in every epoch.",
                    RuntimeWarning,
                    stacklevel=1,
                )

    def _append_new(self, records: Array, samples: list[Array], offsets_found: Array) -> None:
        with self._noting:
            self._note_new_records()
            new = np.flatnonzero(self._offsets_of(records["id"]) == offsets_found)
        records, samples = records[new], [samples[each] for each in new]
        start = os.fstat(self._samples).st_size
        sizes = np.array([sample.nbytes for sample in samples], np.int64)
        ends = start + np.cumsum(sizes)
        records["offset"] = ends - sizes
        fitting = int(np.searchsorted(ends, self._budget, side="right"))
        self.is_full = self.is_full or fitting < len(samples)
        if not fitting:
            return
        joined = samples[0] if fitting == 1 else np.concatenate(samples[:fitting], axis=None)
        _write(self._samples, joined, start)
        _write(self._places, records[:fitting], self._whole_records())
        with self._noting:
            self._note_new_records()
        if not self._absent:
            self._entry.seal()
        before = self._meter.counts
        written = before.bytes + joined.nbytes
        self._meter.tally = Counts(
            before.elements + fitting, written, fills=1, written_bytes=written
        )

    def _offsets_of(self, ids: Array) -> Array:
        offsets: Array = self._records["offset"][ids]
        return offsets

    def _locked(self) -> bool:
        """Takes the file's lock, if it can. A suspended writer is waited for only once."""
        deadline = time.monotonic() + self._patience_s
        while True:
            with suppress(BlockingIOError):
                fcntl.flock(self._places, fcntl.LOCK_EX | fcntl.LOCK_NB)
                self._patience_s = _PATIENCE_S
                return True
            if time.monotonic() >= deadline:
                self._patience_s = 0
                return False
            time.sleep(_RETRY_S)

    def _whole_records(self) -> int:
        """Returns the bytes of whole records. A killed writer may have left a part of one."""
        size = os.fstat(self._places).st_size
        return size - size % self._records.itemsize

    def _note_new_records(self) -> None:
        end, size = self._whole_records(), self._records.itemsize
        if end > self._read_up_to:
            read = os.pread(self._places, end - self._read_up_to, self._read_up_to)
            new: Array = np.frombuffer(read, self._records.dtype, len(read) // size)
            end = self._read_up_to + new.nbytes
            self._note(new)
        self._read_up_to = end

    def _note(self, new: Array) -> None:
        new = new[(new["id"] >= 0) & (new["id"] < len(self._records)) & (new["offset"] >= 0)]
        ids, latest = np.unique(new["id"][::-1], return_index=True)
        self._absent -= int((self._records["offset"][ids] == ABSENT).sum())
        self._records[ids], self._checked_in[ids] = new[::-1][latest], 0


class Lookup:
    """What the cache held of some ids at one moment. It is made under the cache's lock."""

    def __init__(self, cache: MappedCache, ids: Array, records: Array, size: int) -> None:
        self._cache, self._ids, self._records = cache, ids, records
        self._edition, self._mapping = cache._edition, cache._mapping
        self.offsets: Array = records["offset"]
        self._sizes = records["shape"].prod(axis=1, dtype=np.float64) * cache.dtype.itemsize
        self._are_there = (self.offsets != ABSENT) & (self.offsets + self._sizes <= size)
        self._are_checked = self._are_there & (cache._checked_in[ids] == self._edition)
        self.is_whole = bool(self._are_there.all())

    def samples(self, part: slice) -> list[Array | None]:
        """Returns the samples as read-only arrays, with None for one that is absent or damaged."""
        shapes, offsets = self._records["shape"][part].tolist(), self.offsets[part].tolist()
        if self._mapping and self._are_checked[part].all():
            dtype, mapping = self._cache.dtype, self._mapping
            return [np.ndarray(s, dtype, mapping, o) for s, o in zip(shapes, offsets, strict=True)]
        places = range(len(self._ids))[part]
        return list(map(self._checked, places, shapes, offsets))

    def stacked(self) -> Array | None:
        """Returns samples of one shape in one gather, or None if any of them needs checking."""
        if not (self._mapping and self._are_checked.all() and (size := int(self._sizes[0]))):
            return None
        places = len(self._mapping) - size + 1
        from_each_byte = np.ndarray(places, f"V{size}", self._mapping, strides=1)
        rows: Array = from_each_byte[self.offsets].view(self._cache.dtype)
        return rows.reshape(-1, *self._records["shape"][0].tolist())

    def _checked(self, place: int, shape: list[int], offset: int) -> Array | None:
        if not self._are_there[place]:
            return None
        cache, row, size = self._cache, int(self._ids[place]), int(self._sizes[place])
        if self._mapping:
            sample = np.ndarray(shape, cache.dtype, self._mapping, offset)
        elif len(read := os.pread(cache._samples, size, offset)) == size:
            sample = np.ndarray(shape, cache.dtype, read)
        else:
            return None
        if not self._are_checked[place]:
            if checksum(row, sample) != self._records["sum"][place]:
                return None
            cache._checked_in[row] = self._edition
        return sample


def _write(file: int, values: Array, offset: int) -> None:
    left = values.reshape(-1).view(np.uint8).data
    while left:
        written = os.pwrite(file, left, offset)
        left, offset = left[written:], offset + written


def _close(lock: Any, *files: int) -> None:
    lock.close()
    for file in files:
        os.close(file)
