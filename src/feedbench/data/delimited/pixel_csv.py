"""A CSV with an image in each row, perhaps with its label and an index."""

import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from feedbench.data.arrays import array_values
from feedbench.data.delimited import pixel_columns, table_kinds
from feedbench.data.delimited.label_cells import LabelCells
from feedbench.data.delimited.staged_numbers import StagedNumbers
from feedbench.data.delimited.tables import Table
from feedbench.data.files import labels, listing
from feedbench.data.found import NO_HINTS, Found, Hints
from feedbench.data.source import ArraySource
from feedbench.data.stored import MappedRows, held
from feedbench.data.text import parsed
from feedbench.errors import FeedbenchError


def read(path: Path, hints: Hints = NO_HINTS) -> ArraySource:
    file, notes = table_kinds.chosen(path, "pixel-csv", hints)
    folder, found = parsed.once([file], "pixel-csv", hints, lambda to: _write(file, hints, to))
    numbered, details = parsed.labels_in(folder), found.details
    shape = (len(numbered.numbers), *details["shape"])
    rows = held(MappedRows(str(folder / "pixels"), shape, details["dtype"]))
    found = parsed.with_notes(found, notes)
    return array_values.source(rows, numbered, str(path), found, lambda row: f"image {row}")


def _write(file: Path, hints: Hints, folder: Path) -> Found:
    table = table_kinds.required(file, hints)
    if not table.header and pixel_columns.starts_with_names(table):
        table = table.headed()
    if not table.sample:
        raise table.no_rows([], "images")
    apart = pixel_columns.not_pixels(table, hints)
    label = pixel_columns.declared_label(table, apart, hints)
    cells = None if label is None else LabelCells(table, label, hints)
    pixels = [at for at in range(table.width) if at not in apart and at != label]
    if len(pixels) < table_kinds.FEWEST_PIXELS:
        raise FeedbenchError(f"{file} has too few columns of numbers for pixels. Check --format.")
    converters: dict[int, Callable[[str], int]] = dict.fromkeys(apart, lambda _: 0)
    converters |= {cells.at: cells.code} if cells else {}
    is_label_open = cells is None and not labels.unwanted(hints)
    with TemporaryFile(dir=folder) as scratch:
        staged = StagedNumbers(table, converters, [*pixels[:3], *pixels[-2:], *converters], scratch)
        if pixel_columns.is_index(staged.columns[pixels[0]], len(pixels), is_label_open, hints):
            del pixels[0]
        if is_label_open:
            label = pixel_columns.inferred_label(table, pixels, staged.columns, hints)
            pixels = [at for at in pixels if at != label]
        pixel_columns.require_evidence(table, pixels, hints)
        pixels = pixel_columns.in_order(table, pixels)
        shape, notes = _shape(table, len(pixels), hints)
        details = {"shape": shape, "dtype": staged.write(pixels, folder / "pixels")}
    if label is None:
        parsed.save_labels(folder, labels.absent(staged.rows, hints))
    else:
        values = staged.columns[label]
        if cells is None:
            cells = LabelCells(table, label, hints)
            values = np.array([cells.code(str(value)) for value in values.tolist()])
        parsed.save_labels(folder, cells.numbered(values))
    if others := sorted(set(range(table.width)) - {label, *pixels}):
        titles = listing.some([table.title_of(at) for at in others])
        notes.append(f"Passed over column {titles}, with neither pixels nor labels.")
    found = table.found("pixel-csv", staged.bad, *notes)
    return replace(found, details={**found.details, **details})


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
