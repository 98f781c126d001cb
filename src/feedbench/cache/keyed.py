"""A KeyedCache is a MappedCache of bytes, whose ids are any 64-bit numbers and not just rows."""

import math
import mmap
import os
from typing import NamedTuple

import numpy as np

from feedbench.cache.entry import MappedEntry
from feedbench.cache.mapped import ABSENT, MappedCache, checksum, most_mapped_bytes
from feedbench.cache.meter import Meter
from feedbench.data.source import Array

_MAPPED_FROM_BYTES = 50_000  # a smaller value is as quick to read and check each time
_MOST_RECENT = 50_000  # records in a dict, before they join the sorted ones, which take less room


class Found(NamedTuple):
    offset: int  # of the id's record, or ABSENT
    value: bytes | memoryview | None  # None if it is absent or damaged


class KeyedCache(MappedCache):
    """It does not hold its entry: the process that opened the entry for it does."""

    def __init__(self, entry: MappedEntry, expected: int) -> None:
        """The entry is complete once it has `expected` ids, but can take more."""
        form = 0, 1, np.dtype(np.uint8)
        super().__init__(entry, form, math.inf, most_mapped_bytes(), Meter(None))
        self._hold.close()
        self._expected = self._absent = expected
        self._ids = np.zeros(0, np.int64)  # sorted, and in step with the records
        self._recent: dict[int, tuple[int, int, int]] = {}
        self._checked: set[tuple[int, int, int]] = set()  # since the file last changed
        self._count, self._view = 0, memoryview(b"")
        self._note_new_records()

    @property
    def live_bytes(self) -> int:
        """Returns the bytes that were in use when it was opened. The rest have been replaced."""
        return int(self._records["shape"].sum())

    def get(self, id: int) -> Found:
        state = os.fstat(self._samples)
        with self._noting:
            if not (place := self._place(id)):
                self._note_new_records()
                place, state = self._place(id), os.fstat(self._samples)
            if not place or place[0] + place[1] > state.st_size:
                return Found(place[0] if place else ABSENT, None)
            offset, size, expected = place
            if (state.st_size, state.st_ctime_ns) != self._state:
                self._state, self._checked = (state.st_size, state.st_ctime_ns), set()
            is_mapped = size >= _MAPPED_FROM_BYTES and state.st_size <= self._most_mapped
            if is_mapped and len(self._view) < offset + size:
                self._view = memoryview(mmap.mmap(self._samples, 0, access=mmap.ACCESS_READ))
            checked, view = self._checked, self._view
        value = view[offset : offset + size] if is_mapped else os.pread(self._samples, size, offset)
        if place not in checked and checksum(id, np.frombuffer(value, np.uint8)) != expected:
            return Found(offset, None)
        if is_mapped:
            checked.add(place)
        return Found(offset, value)

    def put(self, id: int, value: bytes, offset_found: int) -> None:
        """Stores a value, unless another process has done so since `offset_found` was read."""
        if len(value) < 2**32:
            self.add(np.array([id]), [np.frombuffer(value, np.uint8)], np.array([offset_found]))

    def _place(self, id: int) -> tuple[int, int, int] | None:
        if id in self._recent:
            return self._recent[id]
        row = self._ids.searchsorted(id)
        if row == len(self._ids) or self._ids[row] != id:
            return None
        _, offset, shape, expected = self._records.item(row)
        return offset, int(shape[0]), expected

    def _offsets_of(self, ids: Array) -> Array:
        return np.array([(self._place(id) or [ABSENT])[0] for id in ids.tolist()])

    def _append_new(self, records: Array, samples: list[Array], offsets_found: Array) -> None:
        with self._noting:
            self._note_new_records()
        if self._absent:  # a smaller dataset may have called it complete
            self._entry.unseal()
        super()._append_new(records, samples, offsets_found)

    def _note(self, new: Array) -> None:
        new = new[new["offset"] >= 0]
        if self._count and len(self._recent) + len(new) <= _MOST_RECENT:
            for id, offset, shape, expected in new.tolist():
                self._count += not self._place(id)
                self._recent[id] = offset, int(shape[0]), expected
        else:
            recent = np.array([(id, *place) for id, place in self._recent.items()], new.dtype)
            newest_first = np.concatenate([self._records, recent, new])[::-1]
            self._ids, latest = np.unique(newest_first["id"], return_index=True)
            self._records, self._recent, self._count = newest_first[latest], {}, len(latest)
        self._absent = max(0, self._expected - self._count)
