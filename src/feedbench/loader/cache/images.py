"""Keeps each image after its fixed steps.

A record begins with a head that says which file it was made from, and by which steps. It is used
only if both still hold, so nothing needs to be known about the user's code.
"""

import hashlib
import io
import marshal
import os
import time
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from feedbench.cache.keyed import KeyedCache
from feedbench.data.source import Array
from feedbench.loader.cache.terms import OUTDATED, Terms
from feedbench.loader.images import lazy
from feedbench.loader.images.picture import Crop, Decoded, Encoded, Picture
from feedbench.loader.verdicts import CACHE, Verdicts

_LENGTH_BYTES, _MARSHAL_VERSION = 4, 4
_MOST_MISFITS = 4  # beyond the records that fit


class Origin(NamedTuple):
    name: bytes  # a file's path, or a digest of bytes in memory
    state: tuple[int, ...] = ()  # of a file, with the time of its last change at the end

    @classmethod
    def of_file(cls, path: Any, state: os.stat_result) -> "Origin":
        name = os.path.abspath(os.fsencode(path))  # noqa: PTH100 - Path is slow
        return cls(name, (state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns))

    @property
    def id(self) -> int:
        return int.from_bytes(hashlib.sha256(self.name).digest()[:8], signed=True)


class _Head(NamedTuple):
    origin: tuple[Any, ...]
    size: tuple[int, int]  # the original's height and width
    info: bytes | None  # Pillow's, if it is plain enough to store
    steps: tuple[tuple[Any, ...], ...]
    is_exact: bool | None  # whether Pillow resized it; None if nothing did
    shape: tuple[int, ...]


class Finder:
    """Gives a fetch the source of each image that its dataset opens."""

    def __init__(self) -> None:
        self._began = time.time_ns()

    def opened(self, image: Any) -> Encoded | None:
        """Returns the source of an image that has just been opened, as `lazy.encoded_in` does."""
        if not lazy.is_just_opened(image):
            return None
        file = image.fp
        is_file = type(file) is io.BufferedReader and type(file.raw) is io.FileIO
        if is_file and not isinstance(file.name, int):
            origin = Origin.of_file(file.name, os.fstat(file.fileno()))
            if origin.state[-1] >= self._began:  # as a dataset's temporary file is
                return lazy.encoded_in(image)
        else:
            file.seek(0)
            origin = Origin(hashlib.sha256(file.read()).digest())
        return self._source(origin, image)

    def at(self, path: Any) -> tuple[Encoded, tuple[int, int], Any] | None:
        """Returns a file's source, size and info, if they are known without opening it."""
        return None

    def _source(self, origin: Origin, image: Any) -> Encoded | None:
        raise NotImplementedError


class KeptImages(Finder):
    """One pass's use of the cache."""

    def __init__(self, terms: Terms, records: KeyedCache, verdicts: Verdicts) -> None:
        super().__init__()
        self.terms, self.records, self._verdicts, self._misfits = terms, records, verdicts, 0

    def at(self, path: Any) -> tuple[Encoded, tuple[int, int], Any] | None:
        try:
            kept = _Kept(self, Origin.of_file(path, os.stat(path)))  # noqa: PTH116
        except (OSError, TypeError, ValueError):  # the dataset raises its own error
            return None
        if not (kept.head and kept.head.info):
            return None
        return kept, kept.head.size, marshal.loads(kept.head.info)

    def _source(self, origin: Origin, image: Any) -> Encoded | None:
        if bool(origin.state) != self.terms.of_files:
            return lazy.encoded_in(image)
        kept = _Kept(self, origin)
        if kept.head and origin.state:
            lazy.let_go_of_file(image, _Unread(origin.name))
        elif original := lazy.encoded_in(image):
            kept.set_original(original, image)
        else:
            return None
        return kept

    def count(self, *, is_misfit: bool) -> None:
        self._misfits += 1 if is_misfit else -1
        if self._misfits > _MOST_MISFITS:
            self._verdicts[CACHE] = OUTDATED


class _Kept(Encoded):
    """An image that is rendered from its record, which is first made if it has to be."""

    def __init__(self, images: KeptImages, origin: Origin) -> None:
        super().__init__(b"", None)
        self._images, self._origin = images, origin
        self._original: Encoded | None = None
        self.head: _Head | None = None
        self._resize_made: dict[object, Image.Image] = {}  # from the record's pixels
        self._offset, record = images.records.get(origin.id)
        self._is_taken = record is not None
        if record:
            end = _LENGTH_BYTES + int.from_bytes(record[:_LENGTH_BYTES], "little")
            head = _Head(*marshal.loads(record[_LENGTH_BYTES:end]))
            if head.origin == origin:
                self.head, self._size, self._info = head, head.size, head.info
                self._kept: Array = np.ndarray(head.shape, np.uint8, record, end)

    def set_original(self, original: Encoded, image: Any) -> None:
        self._original, self._size = original, image.size[::-1]
        try:
            self._info = marshal.dumps(dict(image.info), _MARSHAL_VERSION)
        except ValueError:
            self._info = None

    def shortened(self, picture: Picture, *, is_exact: bool) -> Picture:
        with self._lock:
            head, steps = self.head, picture.steps
            if head and head.steps == steps[: len(head.steps)] and head.is_exact != (not is_exact):
                self._images.count(is_misfit=False)
            else:
                try:
                    head = self._made(steps, is_exact)
                except Exception:
                    self.has_failed = True
                    raise
            return Picture(
                Decoded(self._kept),
                picture.height,
                picture.width,
                steps[len(head.steps) :],
                picture.is_mirrored,
                picture.is_upside_down,
                self._resize_made,
            )

    def _made(self, steps: tuple[Any, ...], is_exact: bool) -> _Head:
        terms, records = self._images.terms, self._images.records
        start = picture_of(self._read(), self._size, steps, terms.random_steps or 0)
        self._kept = np.asarray(start.by_pillow()) if is_exact else start.unflipped()
        self._resize_made = {}
        plain = (tuple(s) if isinstance(s, Crop) else (*s[:2], int(s[2])) for s in start.steps)
        how = tuple(plain), is_exact if start.is_resized else None, self._kept.shape
        self.head = _Head(tuple(self._origin), self._size, self._info, *how)
        # What keeps changing must not make the cache grow, and nor must bytes that never recur.
        if self._is_taken:
            self._images.count(is_misfit=True)
            may_add = self._offset < terms.inherited_bytes
        else:
            may_add = terms.of_files or records.wants_more or self._offset >= 0
        if may_add:
            head = marshal.dumps(tuple(self.head), _MARSHAL_VERSION)
            parts = len(head).to_bytes(_LENGTH_BYTES, "little"), head, self._kept.tobytes()
            records.put(self._origin.id, b"".join(parts), self._offset)
        return self.head

    def _read(self) -> Encoded:
        if not self._original:
            with Path(os.fsdecode(self._origin.name)).open("rb") as file:
                if Origin.of_file(file.name, os.fstat(file.fileno())) == self._origin:
                    self._original = lazy.encoded_in(Image.open(file))
        if not self._original:
            raise OSError(f"{os.fsdecode(self._origin.name)} changed while it was loaded")
        return self._original


class _Unread:
    """Stands for an opened image's file, which is read only if that image is loaded after all."""

    def __init__(self, path: bytes) -> None:
        self._path = path

    @cached_property
    def _file(self) -> io.BytesIO:
        return io.BytesIO(Path(os.fsdecode(self._path)).read_bytes())

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def close(self) -> None:
        """Does nothing, since no file is open."""


def picture_of(
    source: Encoded, size: tuple[int, int], steps: tuple[Any, ...], less: int
) -> Picture:
    """Returns the picture that the steps lead to, without the last `less` of them."""
    if not (steps := steps[: max(0, len(steps) - less)]):
        return Picture(source, *size)
    height, width = steps[-1][2:] if isinstance(steps[-1], Crop) else steps[-1].after
    return Picture(source, height, width, steps)
