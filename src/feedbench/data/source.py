"""A Source is labelled samples in the form that native loaders read: an array or a file list."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedbench.data import audio, images

Array = NDArray[Any]


@dataclass(frozen=True, eq=False)
class ArraySource:
    array: Array = field(repr=False)
    labels: Array = field(repr=False)
    classes: int
    origin: str
    generated: bool = False

    def take(self, rows: Array) -> Self:
        return replace(self, array=self.array[rows], labels=self.labels[rows])


@dataclass(frozen=True, eq=False)
class FileSource:
    paths: list[str] = field(repr=False)
    labels: Array = field(repr=False)
    classes: int
    origin: str
    generated: bool = False
    # Shared by every subset and tiling of a source, so that each header is read once.
    _headers: dict[str, Any] = field(default_factory=dict, repr=False)

    def take(self, rows: Array) -> Self:
        return replace(self, paths=[self.paths[row] for row in rows], labels=self.labels[rows])

    def needs_reference_decoder(self, reader: str) -> Array:
        """For each sample, whether tf.data or dali might refuse it or decode it differently."""
        return np.array([reader not in each.native_readers for each in self.headers()], dtype=bool)

    def headers(self) -> list[Any]:
        for path in self.paths:
            if path not in self._headers:
                self._headers[path] = self._read_header(path)
        return [self._headers[path] for path in self.paths]

    def _read_header(self, path: str) -> Any:
        raise NotImplementedError


class ImageSource(FileSource):
    def _read_header(self, path: str) -> images.Header:
        return images.header(path)


class ClipSource(FileSource):
    """Each label is a transcript: an array of characters, numbered below `classes`."""

    def _read_header(self, path: str) -> audio.Header:
        return audio.header(path)


Source = ArraySource | FileSource
