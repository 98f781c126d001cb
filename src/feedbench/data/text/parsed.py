"""Text parsed once into arrays, and kept with what was found in it."""

import json
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from feedbench.data.files import unpacked
from feedbench.data.files.labels import Labels
from feedbench.data.found import Bad, Found, Hints

_VERSION = 5  # raise it when any text would be parsed differently


def once(
    files: Sequence[Path],
    format: str,
    hints: Hints,
    write: Callable[[Path], Found],
    given: str = "",
) -> tuple[Path, Found]:
    """The folder that `write` filled, and what it returned. `given` is all else that it used."""

    def write_all(folder: Path) -> None:
        (folder / "found.json").write_text(json.dumps(asdict(write(folder))))

    # The paths as they were typed are in the messages, and may be in the names of the classes.
    how = f"{format} {_VERSION} {replace(hints, format=None)} {[*map(str, files)]} {given}"
    folder = unpacked.once(files, how, write_all)
    saved = json.loads((folder / "found.json").read_text())
    bad = tuple(Bad(*each) for each in saved["bad"])
    return folder, Found(
        format, tuple(saved["class_names"]), bad, tuple(saved["notes"]), saved["details"]
    )


def save_labels(folder: Path, labels: Labels) -> None:
    np.save(folder / "labels.npy", labels.numbers)
    (folder / "labels.json").write_text(json.dumps(labels[1:]))


def labels_in(folder: Path) -> Labels:
    classes, names, notes = json.loads((folder / "labels.json").read_text())
    return Labels(np.load(folder / "labels.npy"), classes, tuple(names), tuple(notes))


def with_notes(found: Found, notes: Sequence[str]) -> Found:
    return replace(found, notes=(*notes, *found.notes))
