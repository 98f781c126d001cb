"""Labelled texts, kept end to end in one file."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.data.found import Found
from feedbench.data.source import TextSource
from feedbench.data.stored import Array, MappedRows, StoredRows, held
from feedbench.data.text import parsed

_EDGE = np.dtype(np.int64)


class TextRows(StoredRows):
    """Each row is a text's UTF-8 bytes. The file ends with the offsets at which texts meet."""

    def __init__(self, path: str, count: int) -> None:
        super().__init__(path, (count,), np.dtype(object))
        size = Path(path).stat().st_size - (count + 1) * _EDGE.itemsize
        self._parts = (
            MappedRows(path, (size,), np.uint8),
            MappedRows(path, (count + 1,), _EDGE, size),
        )

    @property
    def nbytes(self) -> int:
        if self.places is None:
            return len(self._parts[0])
        _, edges = self._opened()
        return int((edges[self.places + 1] - edges[self.places]).sum())

    def _open(self) -> tuple[Array, ...]:
        return tuple(part._open() for part in self._parts)

    def _read(self, handle: tuple[Array, Array], places: Array) -> Array:
        texts, edges = handle[0].data, handle[1]
        spans = zip(edges[places].tolist(), edges[places + 1].tolist(), strict=True)
        return np.fromiter((texts[a:b].tobytes() for a, b in spans), object, len(places))


def write(folder: Path, texts: Iterable[str]) -> int:
    """Returns how many there were."""
    edges = array("q", [0])
    with (folder / "texts").open("wb") as file:
        for text in texts:
            edges.append(edges[-1] + file.write(text.encode(errors="replace")))
        file.write(edges)
    return len(edges) - 1


def source(folder: Path, found: Found, origin: Path, notes: Sequence[str]) -> TextSource:
    """`folder` holds what `write` wrote, and the labels."""
    labels = parsed.labels_in(folder)
    return TextSource(
        array=held(TextRows(str(folder / "texts"), len(labels.numbers))),
        labels=labels.numbers,
        classes=labels.classes,
        origin=str(origin),
        found=replace(found, class_names=labels.names, notes=(*notes, *found.notes, *labels.notes)),
    )
