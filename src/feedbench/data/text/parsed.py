"""Parses text into arrays once, and keeps them with what was found in it."""

import json
from array import array
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from feedbench.data.files import unpacked
from feedbench.data.files.labels import Labels
from feedbench.data.found import Bad, Hints, Metadata
from feedbench.data.rows import TextSource
from feedbench.data.stored import Array, MappedRows, StoredRows, loaded_if_small

_EDGE = np.dtype(np.int64)
_VERSION = 5  # raise it when any text would be parsed differently


def parse_once(
    files: Sequence[Path],
    format: str,
    hints: Hints,
    write: Callable[[Path], Metadata],
    given: str = "",
) -> tuple[Path, Metadata]:
    """Returns the folder that `write` filled, and its result. `given` is all else that it used."""

    def write_all(folder: Path) -> None:
        (folder / "found.json").write_text(json.dumps(asdict(write(folder))))

    # The paths as they were typed are in the messages, and may be in the names of the classes.
    how = f"{format} {_VERSION} {replace(hints, format=None)} {[*map(str, files)]} {given}"
    folder = unpacked.once(files, how, write_all)
    saved = json.loads((folder / "found.json").read_text())
    bad = tuple(Bad(*each) for each in saved["bad"])
    names, notes = tuple(saved["class_names"]), tuple(saved["notes"])
    return folder, Metadata(format, names, bad, notes, saved["details"])


def save_labels(folder: Path, labels: Labels) -> None:
    np.save(folder / "labels.npy", labels.numbers)
    (folder / "labels.json").write_text(json.dumps(labels[1:]))


def labels_in(folder: Path) -> Labels:
    classes, names, notes = json.loads((folder / "labels.json").read_text())
    return Labels(np.load(folder / "labels.npy"), classes, tuple(names), tuple(notes))


class TextRows(StoredRows):
    """Holds a text's UTF-8 bytes in each row. Its file ends with the offsets where texts meet."""

    def __init__(self, path: str, count: int) -> None:
        super().__init__(path, (count,), np.dtype(object))
        size = Path(path).stat().st_size - (count + 1) * _EDGE.itemsize
        self._parts = (
            MappedRows(path, (size,), np.uint8),
            MappedRows(path, (count + 1,), _EDGE, size),
        )

    @property
    def edges(self) -> Array:
        """Returns the offsets at which all the file's texts meet."""
        return np.array(self._opened()[1])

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


def write_texts(folder: Path, texts: Iterable[str | bytes]) -> int:
    """Writes texts end to end for TextRows, and returns how many there were."""
    edges = array("q", [0])
    with (folder / "texts").open("wb") as file:
        for text in texts:
            stored = text if isinstance(text, bytes) else text.encode(errors="replace")
            edges.append(edges[-1] + file.write(stored))
        file.write(edges)
    return len(edges) - 1


def text_source(folder: Path, found: Metadata, origin: Path, notes: Sequence[str]) -> TextSource:
    """Returns the texts and labels that `write_texts` and `save_labels` put in `folder`."""
    labels = labels_in(folder)
    texts = loaded_if_small(TextRows(str(folder / "texts"), len(labels.numbers)))
    return TextSource(array=texts, **labels.fields(str(origin), found.noting(notes)))
