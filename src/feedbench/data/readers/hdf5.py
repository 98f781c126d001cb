"""Reads arrays in HDF5 files, always in place, since their chunks set the pace."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from feedbench.data import limits
from feedbench.data.arrays import reading
from feedbench.data.arrays.hdf5_rows import Hdf5Rows, Part, explained, open_file
from feedbench.data.arrays.listed import ArrayFormat, ListedArray, is_named_as_a_stray
from feedbench.data.files import streams
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.registry import SniffedFile
from feedbench.data.rows import ArraySource

_MARK = b"\x89HDF\r\n\x1a\n"
_LARGE_AMPLIFICATION = 8
_USUAL_CACHE_BYTES = 1 << 20
_ELSEWHERE = "its values are in other files, which feedbench does not follow. Give --data those"


@dataclass(frozen=True, eq=False, kw_only=True)
class Hdf5Array(ListedArray):
    chunks: tuple[int, ...] | None = None
    filters: tuple[str, ...] = ()

    @classmethod
    def joined(cls, parts: Sequence[Self], row_shape: tuple[int, ...]) -> Hdf5Rows:
        return Hdf5Rows([each._part() for each in parts], row_shape, parts[0].dtype)

    def _part(self) -> Part:
        place = str(self.file.absolute()), self.key, self.shape
        if not (self.chunks and self._reads_whole_chunks):
            return Part(*place, 1, 0)  # a cache would only read more than was asked for
        chunk_bytes = math.prod(self.chunks) * self.dtype.itemsize
        return Part(*place, self.chunks[0], max(chunk_bytes, _USUAL_CACHE_BYTES))

    @property
    def _reads_whole_chunks(self) -> bool:
        """Returns whether chunks are read whole, as they are if compressed or if they split rows.

        Picking a split row out of its chunks would take a read every few bytes.
        """
        return bool(self.filters or (self.chunks and self.chunks[1:] != self.shape[1:]))

    @property
    def read_amplification(self) -> float:
        """Returns the bytes that are unpacked for one random row, over that row's bytes."""
        if not (self.chunks and self._reads_whole_chunks):
            return 1.0
        sides = zip(self.shape[1:], self.chunks[1:], strict=True)
        return self.chunks[0] * math.prod(-(-side // cut) * cut / side for side, cut in sides)

    def layout(self) -> dict[str, Any]:
        return {
            "chunks": self.chunks and list(self.chunks),
            "compression": "+".join(self.filters) or None,
        }

    def require_readable(self) -> None:
        super().require_readable()
        # Chunks that were never written take no space, so any shape can be claimed.
        streams.require_within_limit(self, self.nbytes, self.file.stat().st_size)


def read(path: Path, hints: Hints = NO_HINTS) -> ArraySource:
    source, parts = reading.read(path, hints, FORMAT)
    worst = max((p for p in parts if isinstance(p, Hdf5Array)), key=lambda p: p.read_amplification)
    notes = source.found.notes
    if worst.read_amplification >= _LARGE_AMPLIFICATION:
        notes += (
            f"Reading one shuffled row unpacks {worst.read_amplification:,.0f} times its size, "
            f"since {worst.key} is stored in chunks of {worst.chunks}. Write it with "
            f"chunks={(1, *worst.shape[1:])}, or with neither chunks nor compression.",
        )
    amplification = round(float(worst.read_amplification), 2)
    details = {**source.found.details, **worst.layout(), "read_amplification": amplification}
    return replace(source, found=replace(source.found, notes=notes, details=details))


def has_signature(file: SniffedFile) -> bool:
    """Returns whether it has HDF5's mark, which may follow a block of the user's own bytes."""
    is_marked = any(file.start.startswith(_MARK, at) for at in (0, 512, 1024, 2048, 4096))
    return is_marked and not file.is_tar  # whose first member starts at 512 too


def list_arrays(file: Path) -> list[Hdf5Array]:
    import h5py

    streams.head(file, 0)  # which names a missing or forbidden file more plainly
    links: list[tuple[bytes, int]] = []
    arrays = []
    with explained(file), open_file(str(file)) as root:
        root.id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
        for name, kind in links:  # a soft link's target is listed under its own name
            key = name.decode()
            if kind == h5py.h5l.TYPE_EXTERNAL:
                arrays.append(Hdf5Array(file, key, (), np.dtype("V"), _ELSEWHERE))
            elif kind == h5py.h5l.TYPE_HARD and isinstance(item := root[key], h5py.Dataset):
                arrays.append(_described(file, key, item))
    return arrays


def _described(file: Path, key: str, dataset: Any) -> Hdf5Array:
    import h5py

    layout = dataset.id.get_create_plist()
    filters = [layout.get_filter(at) for at in range(layout.get_nfilters())]
    names = {code: name.decode(errors="replace") or f"number {code}" for code, *_, name in filters}
    missing = [name for code, name in names.items() if not h5py.h5z.filter_avail(code)]
    shape, chunks, flaw = dataset.shape or (), dataset.chunks, ""
    if dataset.external or dataset.is_virtual:
        flaw = _ELSEWHERE
    elif missing:
        flaw = (
            f"all its rows need the filter {missing[0]}, which h5py lacks here. Set "
            "HDF5_PLUGIN_PATH to a folder that has it, or write the array with gzip or lzf"
        )
    elif chunks and len(chunks) != len(shape):
        flaw = "its chunks do not fit its shape. Export it again"
    elif chunks and math.prod(chunks) * dataset.dtype.itemsize > limits.CHUNK_BYTES:
        flaw = f"its chunks are over the limit of {limits.CHUNK_BYTES:,} bytes. Write smaller ones"
    elif dataset.dtype.hasobject and not h5py.check_string_dtype(dataset.dtype):
        flaw = "its rows are references or differ in length. Write them as an array of one shape"
    elif dataset.size and not dataset.id.get_storage_size():
        flaw = "its values were never written. Export it again"
    used = tuple("gzip" if name == "deflate" else name for name in names.values())
    return Hdf5Array(file, key, shape, dataset.dtype, flaw, chunks=chunks, filters=used)


FORMAT = ArrayFormat(
    read=read,
    name="hdf5",
    description="HDF5 files",
    file_name=r"\.(h5|hdf5|hdf|he5|h5py)$",
    list_arrays=list_arrays,
    matches_bytes=has_signature,
    usual_name=r"\.(h5|hdf5)\b",
    sure_name=r"\.(h5|hdf5)$",
    may_be_stray=is_named_as_a_stray,
    chooses_by_name=True,
    may_encode_text=True,
)
