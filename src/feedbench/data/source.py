"""A Source is labelled samples in the form that native loaders read: an array or a file list."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from feedbench.data import images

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
    _headers: dict[str, images.Header] = field(default_factory=dict, repr=False)

    def take(self, rows: Array) -> Self:
        return replace(self, paths=[self.paths[row] for row in rows], labels=self.labels[rows])

    def needs_reference_decoder(self) -> Array:
        """For each sample, whether a framework might refuse its file or decode it differently."""
        return np.array([header.needs_reference_decoder for header in self.headers()], dtype=bool)

    def headers(self) -> list[images.Header]:
        for path in self.paths:
            if path not in self._headers:
                self._headers[path] = images.header(path)
        return [self._headers[path] for path in self.paths]


Source = ArraySource | FileSource
