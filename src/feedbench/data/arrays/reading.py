"""Reads a path into an ArraySource, in the same way for every format of arrays."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from feedbench.data.arrays import choice, label_files, values
from feedbench.data.arrays.listed import ArrayFormat, ListedArray, stem
from feedbench.data.files import choosing, labels
from feedbench.data.files.choosing import LABEL_WORDS, some, words
from feedbench.data.found import Hints, Metadata
from feedbench.data.rows import ArraySource
from feedbench.errors import FeedbenchError

_CHANNELS = {1, 3, 4}


def read(path: Path, hints: Hints, form: ArrayFormat) -> tuple[ArraySource, Sequence[ListedArray]]:
    """Returns the source, and the arrays that hold its samples."""
    every_file = choosing.candidates(path, form.is_named_so, form.description)
    files = every_file if hints.sample_key else _training_files(every_file)
    arrays = [each for file in files for each in form.list_arrays(file)]
    parts = choice.samples(arrays, hints.sample_key, path)
    row_shape = _row_shape(parts, hints)
    marks, label_names = _labels(path, parts, arrays, hints, form)
    if len(parts) > 1 and marks.classes is None and not hints.image_shape:
        _require_shards(parts, path)

    notes = choosing.folder_notes(path, parts[0].file)
    used = {each.short_name for each in parts} | set(label_names)
    others = [each.short_name for each in arrays] + [f.name for f in set(every_file) - set(files)]
    if (others := sorted(set(others) - used)) or len(parts) > 1:
        with_labels = f", labelled by {some(label_names)}" if label_names else ""
        notes.append(f"Read {some(each.short_name for each in parts)}{with_labels}.")
    if others:
        notes.append(f"Passed over {some(others)}.")
    details = {
        **({"key": parts[0].key} if parts[0].key else {}),
        "shape": [len(marks.numbers), *parts[0].shape[1:]],
        "dtype": parts[0].dtype.name,
        "files": len(parts),
        "labels": some(label_names) or None,
    }
    starts = np.cumsum([0, *(each.shape[0] for each in parts)])

    def name_of(row: int) -> str:
        at = int(np.searchsorted(starts, row, "right")) - 1
        return f"row {row - starts[at]:,} of {parts[at]}"

    rows = parts[0].joined(parts, row_shape)
    found = Metadata(form.name, notes=tuple(notes), details=details)
    return values.source(rows, marks, str(path), found, name_of), parts


def _training_files(files: list[Path]) -> list[Path]:
    """Returns the files of the training set, and those in no split, which may hold the labels."""
    chosen = set(choosing.preferred(files, stem))
    return [file for file in files if file in chosen or not choosing.split_of(stem(file))]


def _row_shape(parts: Sequence[ListedArray], hints: Hints) -> tuple[int, ...]:
    first, stored = parts[0], parts[0].shape[1:]
    for part in parts:
        part.require_readable()
        if (part.shape[1:], part.dtype) != (stored, first.dtype):
            raise FeedbenchError(
                f"The rows of {part} are {part.shape[1:]} {part.dtype}, but those of "
                f"{first.short_name} are {stored} {first.dtype}. Give --data one of the files."
            )
    if first.dtype.kind not in "biuf" or not 1 <= len(stored) <= 3:
        raise FeedbenchError(
            f"{first} is {first.shape} {first.dtype}, but images are real numbers shaped (N, D), "
            "(N, H, W), (N, H, W, C) or (N, C, H, W). Choose another array with --sample-key."
        )
    if (wanted := hints.image_shape) is None:
        return stored
    sides, wanted_sides = ([side for side in shape if side > 1] for shape in (stored, wanted))
    if math.prod(wanted) == math.prod(stored) and (len(sides) <= 1 or sides == wanted_sides):
        return wanted
    if wanted == (*stored[1:], stored[0]):  # channels first, which a reshape would scramble
        return stored
    raise FeedbenchError(
        f"Each row of {first} has the shape {stored}, which does not fit --image-shape "
        f"{'x'.join(map(str, wanted))}. Correct it, or leave it out."
    )


def _labels(
    path: Path,
    parts: Sequence[ListedArray],
    arrays: list[ListedArray],
    hints: Hints,
    form: ArrayFormat,
) -> tuple[labels.Labels, list[str]]:
    count, key, folder = sum(each.shape[0] for each in parts), hints.label_key, parts[0].file.parent
    if labels.unwanted(hints):
        return labels.absent(count, hints), []
    chosen = choice.labels(parts, arrays, key)
    if not chosen and (file := label_files.named(hints, folder, path)):
        return label_files.read(file, count, hints), [file.name]
    if not chosen and path == parts[0].file:

        def holds_labels(file: Path) -> bool:
            named = stem(file) == key if key else bool(LABEL_WORDS & set(words(stem(file))))
            return named and file != path and form.is_named_so(file)

        split = choosing.split_of(parts[0].full_name)
        beside = choosing.files_in(folder, holds_labels)
        beside = [f for f in beside if key or choosing.split_of(stem(f)) in (split, None)]
        chosen = choice.labels(parts, [e for f in beside for e in form.list_arrays(f)], key)
    if not chosen:
        if key:
            raise FeedbenchError(
                f"'{key}' is neither a file nor another array of {path}, which holds "
                f"{choice.names(arrays)}. Correct --label-key, or give --label-key none."
            )
        _require_none_overlooked(parts[0], arrays)
        return labels.absent(count, hints), []
    for part, each in zip(parts, chosen, strict=True):
        if not each.flaw and each.shape[:1] != part.shape[:1]:
            raise FeedbenchError(
                f"{part} holds {part.shape[0]:,} images but {each.short_name} has the shape "
                f"{each.shape}. Use labels from the same set, or choose them with --label-key."
            )
    columns = [each.as_labels() for each in chosen]
    if len({column.dtype.kind in "biuf" for column in columns}) > 1:
        raise labels.unusable(str(chosen[0]), "some shards hold numbers and others text")
    return labels.numbered(np.concatenate(columns), str(chosen[0])), [e.short_name for e in chosen]


def _require_none_overlooked(samples: ListedArray, arrays: Sequence[ListedArray]) -> None:
    """Refuses to go without labels while an array looks as if it held them."""
    for each in arrays:
        fits = each.shape == samples.shape[:1] and not each.flaw and each.dtype.kind in "biufSU"
        if fits and 1 < len(np.unique(each.as_labels())) <= each.shape[0] / 2:
            raise FeedbenchError(
                f"{each} is not named like labels, but has one of a few values for each sample. "
                f"Give --label-key {each.own_name} if it holds them, or --label-key none."
            )


def _require_shards(parts: Sequence[ListedArray], path: Path) -> None:
    """Refuses numbered files that may each hold one image, and not a shard of its lines."""
    shape = parts[0].shape
    if len(shape) == 2 or (len(shape) == 3 and _CHANNELS & {shape[0], shape[2]}):
        raise FeedbenchError(
            f"Each file in {path} could be one image of the shape {shape}, or many rows. If they "
            "are rows, give --image-shape; if they are images, stack them into one array."
        )
