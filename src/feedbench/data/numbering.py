"""Numbers a split's classes or characters as its training split does. New ones come after them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.data import clip_lists, registry
from feedbench.data.compact import Ragged
from feedbench.data.files import labels, listing
from feedbench.data.found import Hints
from feedbench.data.readers import corpus
from feedbench.data.rows import ArraySource
from feedbench.data.source import Corpus, Data, Source


def depends_on_contents(data: Data) -> bool:
    """Returns whether the numbers of its classes, characters or words depend on what it holds."""
    is_numbered = data.classes is not None or data.kind == "text"
    return is_numbered and not registry.load(data.found.format).splits_share_numbers


def renumber(training: Data, data: Data, path: Path, hints: Hints) -> Data:
    """Returns `data`, which `path` and `hints` gave, numbered as `training` is."""
    known = _names(training)
    if isinstance(data, Corpus) and not data.found.class_names:  # a tokenizer numbered them
        note = f"The vocabulary also covers the training split, {training.origin}."
        return replace(data, classes=max(data.classes, len(known)), found=data.found.noting([note]))
    if isinstance(data, Corpus):
        data = corpus.read(path, hints, "".join(known))
    elif data.classes and known:
        data = _renumbered(data, known)
    if isinstance(data, ArraySource) and isinstance(training, ArraySource):
        is_stored_alike = data.array.dtype == training.array.dtype
        data = replace(data, full_scale=training.full_scale) if is_stored_alike else data
    what = "characters" if clip_lists.classes_of(data) is None else "classes"
    what = "classes and words" if data.kind == "text" else what
    notes = [f"The {what} are numbered as in the training split, {training.origin}."]
    if known and (new := [*map(repr, _names(data)[len(known) :])]):
        notes.append(f"Numbered after those, since training lacks them: {listing.some(new)}.")
    # What the reader said of its own numbering no longer holds.
    kept = [note for note in data.found.notes if not labels.is_on_numbering(note)]
    return replace(data, found=replace(data.found, notes=(*kept, *notes)))


def _names(data: Data) -> Sequence[str]:
    return data.found.class_names or [*map(str, range(data.classes or 0))]


def _renumbered(source: Source, known: Sequence[str]) -> Source:
    own, names, is_ragged = _names(source), list(known), isinstance(source.labels, Ragged)
    numbers = source.labels.values if is_ragged else source.labels
    number_of = {name: number for number, name in enumerate(known)}
    taken = {*own}  # a class that this split also has by its exact name is no other's spelling
    are_classes = clip_lists.classes_of(source) is not None
    respelled = {
        labels.normalised(n): at for at, n in enumerate(known) if are_classes and n not in taken
    }
    table = np.zeros(len(own), np.int64)
    for used in np.flatnonzero(np.bincount(numbers)).tolist():
        number = number_of.get(name := own[used], respelled.get(labels.normalised(name)))
        table[used] = len(names) if number is None else number
        names += [name] * (number is None)
    if is_ragged:
        values = table.astype(np.min_scalar_type(len(names)))[numbers]
        renumbered = Ragged(values, source.labels.starts, source.labels.ends)
    found = replace(source.found, class_names=tuple(names))
    return replace(
        source, labels=renumbered if is_ragged else table[numbers], classes=len(names), found=found
    )
