"""A CSV with an image in each row, perhaps with its label and an index."""

import math
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from feedbench.data import columns, listing, parsed, pixel_columns, table_kinds
from feedbench.data.found import NO_HINTS, Found, Hints
from feedbench.data.label_cells import LabelCells
from feedbench.data.source import ArraySource
from feedbench.data.staged_numbers import StagedNumbers
from feedbench.data.stored import MappedRows, held
from feedbench.data.tables import Table
from feedbench.errors import FeedbenchError


def read(path: Path, hints: Hints = NO_HINTS) -> ArraySource:
    file, notes = table_kinds.chosen(path, "pixel-csv", hints)
    folder, found = parsed.once([file], "pixel-csv", hints, lambda to: _write(file, hints, to))
    labels, details = np.load(folder / "labels.npy"), found.details
    shape = (len(labels), *details["shape"])
    return ArraySource(
        array=held(MappedRows(str(folder / "pixels"), shape, details["dtype"])),
        full_scale=details["full_scale"],
        labels=labels,
        classes=len(found.class_names) or None,
        origin=str(path),
        found=parsed.with_notes(found, notes),
    )


def _write(file: Path, hints: Hints, folder: Path) -> Found:
    table = table_kinds.required(file, hints)
    if not table.header and pixel_columns.starts_with_names(table):
        table = table.headed()
    if not table.sample:
        raise table.no_rows([], "images")
    label = pixel_columns.declared_label(table, hints)
    skipped = {*pixel_columns.not_numbers(table), *columns.named_indexes(table)} - {label}
    numeric = [at for at in range(table.width) if at not in skipped and at != label]
    if len(numeric) < 3:
        raise FeedbenchError(f"{file} has too few columns of numbers for pixels. Check --format.")
    cells = LabelCells([] if label is None else table.column(label))
    converters = {at: lambda _: 0 for at in skipped if at is not None}
    converters |= {} if label is None else {label: lambda cell: cells.code(cell.strip())}
    is_label_open = label is None and not hints.label_key
    with TemporaryFile(dir=folder) as scratch:
        staged = StagedNumbers(
            table, converters, [*numeric[:3], *numeric[-2:], *converters], scratch
        )
        rest = len(numeric) - 1 - is_label_open
        if pixel_columns.is_index(staged.columns[numeric[0]], rest, hints):
            skipped.add(numeric.pop(0))
        if is_label_open:
            label = pixel_columns.inferred_label(table, numeric, staged.columns, hints)
        if label in numeric:
            numeric.remove(label)
            staged.columns[label] = np.array(
                [cells.code(f"{v:.15g}") for v in staged.columns[label]]
            )
        shape, notes = _shape(table, len(numeric), hints)
        details = {"shape": shape} | staged.write(numeric, folder / "pixels")
    labels, names = np.zeros(staged.rows, np.int64), tuple[str, ...]()
    if label is None:
        notes.append("No column was taken as the labels; --label-key names one.")
    else:
        labels, names = cells.numbered(staged.columns[label].astype(np.int64))
        notes += [f"Took the labels from column {table.title_of(label)}.", *cells.notes(names)]
    if titles := [table.title_of(at) for at in range(table.width) if at in skipped]:
        notes.append(f"Passed over column {listing.some(titles)}, with no pixels.")
    np.save(folder / "labels.npy", labels)
    found = table.found("pixel-csv", staged.bad, *notes)
    return replace(found, class_names=names, details={**found.details, **details})


def _shape(table: Table, width: int, hints: Hints) -> tuple[tuple[int, ...], list[str]]:
    shape = pixel_columns.image_shape(width, hints)
    if hints.image_shape and not shape:
        raise FeedbenchError(
            f"An image of shape {hints.image_shape} has {math.prod(hints.image_shape):,} values, "
            f"but a row of {table.text.file} has {width:,}. Change --image-shape or --label-key."
        )
    if shape and len(shape) == 3 and not hints.image_shape:
        planar = f"--image-shape 3x{shape[0]}x{shape[0]}"
        return shape, [f"Took each row as RGB pixels. If all the reds come first, give {planar}."]
    return shape or (width,), []
