"""Reads a CSV with an image or features in each row, and tells them from its labels and index."""

import math
import re
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile

import numpy as np

from feedbench.data.arrays import values
from feedbench.data.delimited import columns, number_rows, roles, table_kinds
from feedbench.data.delimited.label_cells import LabelCells
from feedbench.data.delimited.number_rows import StagedNumbers
from feedbench.data.delimited.tables import Table
from feedbench.data.files import labels, listing, streams
from feedbench.data.found import NO_HINTS, Hints, Metadata
from feedbench.data.registry import Format, Precedence
from feedbench.data.rows import ArraySource
from feedbench.data.stored import Array, MappedRows, loaded_if_small
from feedbench.data.text import parsed
from feedbench.errors import FeedbenchError

_FEW_CLASSES, _SMALLEST_IMAGE, _LIKE_BRIGHTNESS = 20, 16, 32
_MOST_IN_CLASS_ORDER = 100  # so many rows may be one of each class, whose labels look like an index
_FEWEST_SURE_PIXELS = 64
_WAY_ON = "Give --label-key first, last, none, or a column's name or number."


def read(path: Path, hints: Hints = NO_HINTS) -> ArraySource:
    file, notes = table_kinds.choose_file(path, "pixel-csv", hints)
    folder, found = parsed.parse_once([file], "pixel-csv", hints, partial(_write, file, hints))
    numbered, details = parsed.labels_in(folder), found.details
    shape = (len(numbered.numbers), *details["shape"])
    rows = loaded_if_small(MappedRows(str(folder / "pixels"), shape, details["dtype"]))
    return values.source(rows, numbered, str(path), found.noting(notes), lambda row: f"image {row}")


def _write(file: Path, hints: Hints, folder: Path) -> Metadata:
    table = table_kinds.read_table(file, hints)
    if packed := columns.packed(table):
        return _write_packed(table, *packed, hints, folder)
    if not table.header and _starts_with_names(table):
        table = table.headed()
    if not table.sample:
        raise table.no_rows("images")
    apart = _other_columns(table, hints)
    label = columns.of_labels(table, hints, apart)
    cells = None if label is None else LabelCells(table, label, hints)
    pixels = [at for at in range(table.width) if at not in apart and at != label]
    if len(pixels) < table_kinds.FEWEST_PIXELS:
        raise FeedbenchError(f"{file} has too few columns of numbers for pixels. Check --format.")
    converters: dict[int, Callable[[str], int]] = dict.fromkeys(apart, lambda _: 0)
    converters |= {cells.at: cells.code} if cells else {}
    is_label_open = cells is None and not labels.unwanted(hints)
    with TemporaryFile(dir=folder) as scratch:
        kept = [*pixels[:4], *pixels[-2:], *converters]
        staged = StagedNumbers(table, number_rows.blocks(table, converters), kept, scratch)
        if _is_index(staged.columns[pixels[0]], len(pixels), is_label_open, hints):
            del pixels[0]
        if is_label_open:
            label = _inferred_label(table, pixels, staged, hints)
            pixels = [at for at in pixels if at != label]
        if label is None or not _is_the_only_class(label, pixels, staged):
            _require_images(table, pixels, hints)
        pixels = _in_pixel_order(table, pixels)
        has_own_names = table.header and not _in_a_series(table) and not hints.image_shape
        are_features = has_own_names and len(pixels) < _FEWEST_SURE_PIXELS
        shape, notes = ((len(pixels),), []) if are_features else _shape(table, len(pixels), hints)
        dtype = staged.write(pixels, folder / "pixels")
    if label is None:
        parsed.save_labels(folder, labels.absent(staged.rows, hints))
    else:
        stored = staged.columns[label]
        if cells is None:
            cells = LabelCells(table, label, hints)
            stored = np.array([cells.code(str(value)) for value in stored.tolist()])
        parsed.save_labels(folder, cells.numbered(stored))
    if others := sorted(set(range(table.width)) - {label, *pixels}):
        titles = listing.some([table.title_of(at) for at in others])
        notes.append(f"Passed over column {titles}, with neither samples nor labels.")
    return table.metadata("pixel-csv", notes, shape=shape, dtype=dtype)


def _write_packed(table: Table, at: int, count: int, hints: Hints, folder: Path) -> Metadata:
    """Reads a table with all of an image's pixels in one cell, as FER2013 has them."""
    first = "".join(table.sample[0].cells[at : at + 1])
    if not table.header and not columns.holds_numbers(first.split()):
        table = table.headed()
    split, (shape, notes) = roles.of_splits(table, {at}), _shape(table, count, hints)
    label = columns.of_labels(table, hints, {*range(table.width)} - {at, split})
    cells = None if label is None else LabelCells(table, label, hints)
    rows = roles.training_rows(table, None if split == label else split, notes)
    coded = ((line, cells.code(row[cells.at]) if cells else 0, row[at]) for line, row in rows)
    with TemporaryFile(dir=folder) as scratch:
        staged = StagedNumbers(table, number_rows.packed_blocks(table, coded, count), [0], scratch)
        dtype = staged.write([*range(1, count + 1)], folder / "pixels")
    marks = cells.numbered(staged.columns[0]) if cells else labels.absent(staged.rows, hints)
    parsed.save_labels(folder, marks)
    return table.metadata("pixel-csv", notes, shape=shape, dtype=dtype)


def _shape(table: Table, width: int, hints: Hints) -> tuple[tuple[int, ...], list[str]]:
    shape = _image_shape(width, hints)
    if hints.image_shape and not shape:
        raise FeedbenchError(
            f"An image of shape {hints.image_shape} has {math.prod(hints.image_shape):,} values, "
            f"but a row of {table.text.file} has {width:,}. Change --image-shape or --label-key."
        )
    if shape and len(shape) == 3 and not hints.image_shape:
        planar = f"--image-shape 3x{shape[0]}x{shape[0]}"
        return shape, [f"Took each row as RGB pixels. If all the reds come first, give {planar}."]
    return shape or (width,), []


def _starts_with_names(table: Table) -> bool:
    first = list(filter(None, table.sample[0].cells))
    numbers = [cell for cell in first if columns.is_number(cell)]
    # Pandas names columns by counting them.
    counts = ([str(start + at) for at in range(len(numbers))] for start in (0, 1))
    return not columns.holds_numbers(first) or (len(numbers) > 8 and numbers in counts)


def _other_columns(table: Table, hints: Hints) -> set[int]:
    """Returns the columns of words or ids, and those whose names stand out among pixel0, ..."""
    words = [at for at in range(table.width) if not columns.holds_numbers(table.column(at)[:20])]
    series = _in_a_series(table)
    is_named_so = not hints.image_shape and any(table.names[at].startswith("pix") for at in series)
    are_pixels = is_named_so or _image_shape(len(series), hints)
    odd = set(range(table.width)) - series if series and are_pixels else set()
    return {*words, *columns.named_indexes(table), *odd}


def _in_a_series(table: Table) -> set[int]:
    """Returns the columns whose names differ only in their numbers, if most are so named."""
    stems = [re.sub(r"\d+", "#", name) for name in table.names]
    counts = Counter(stem for stem in stems if "#" in stem)
    series = {at for at, stem in enumerate(stems) if counts[stem] > 2}
    return series if len(series) > 0.75 * table.width else set()


def _require_images(table: Table, pixels: list[int], hints: Hints) -> None:
    """Refuses to guess the labels of a table that may hold measurements, and not images."""
    if hints.label_key or hints.image_shape or columns.named_labels(table):
        return
    has_a_shape = len(pixels) >= _SMALLEST_IMAGE and _image_shape(len(pixels), hints)
    if not (has_a_shape and (_in_a_series(table) or not table.header)):
        raise FeedbenchError(
            f"Cannot tell which column of {table.text.file} holds the labels: none is named so, "
            f"and the last is not the only one that looks like classes. {_WAY_ON}"
        )


def _is_the_only_class(label: int, features: list[int], staged: StagedNumbers) -> bool:
    """Returns whether `label` follows the features, and is the only column with few values."""
    distinct = len(np.unique(staged.columns[label]))
    if label < features[-1] or not 1 < distinct <= min(_FEW_CLASSES, staged.rows / 2):
        return False
    first, beside = (staged.columns[at] for at in (*features, label)[:2])
    has_rivals = staged.are_all_bytes_below(_FEW_CLASSES)[features].any()
    return not (has_rivals or _may_be_labels(first, beside))


def _in_pixel_order(table: Table, pixels: list[int]) -> list[int]:
    """Orders the columns by their numbers, since a sorted header has pixel10 before pixel2."""
    cells = table.header.cells if table.header else []
    names = {at: re.fullmatch(r"(\D*)(\d{1,9})", cells[at]) for at in pixels if at < len(cells)}
    stems = {name and name[1] for name in names.values()}
    numbers = {at: int(name[2]) for at, name in names.items() if name}
    is_one_run = len(stems) == 1 and len({*numbers.values()}) == len(pixels)
    return sorted(pixels, key=numbers.__getitem__) if is_one_run else pixels


def _image_shape(width: int, hints: Hints) -> tuple[int, ...] | None:
    if hints.image_shape:
        return hints.image_shape if math.prod(hints.image_shape) == width else None
    grey, colour = math.isqrt(width), math.isqrt(width // 3)
    if grey > 1 and grey**2 == width:
        return grey, grey
    return (colour, colour, 3) if colour > 1 and 3 * colour**2 == width else None


def _is_index(first: Array, width: int, has_label: bool, hints: Hints) -> bool:
    """Returns whether the first of `width` columns numbers the rows. One may be the labels."""
    if len(first) < 2 or (first % 1).any() or len(np.unique(first)) < len(first):
        return False
    if len(first) > _MOST_IN_CLASS_ORDER and np.ptp(first) < 2 * len(first):
        return True
    fits_as_it_is = _image_shape(width, hints) or _image_shape(width - has_label, hints)
    return bool(_image_shape(width - has_label - 1, hints)) and not fits_as_it_is


def _inferred_label(
    table: Table, numeric: list[int], staged: StagedNumbers, hints: Hints
) -> int | None:
    """Returns the first or the last `numeric` column if it holds labels, or None."""
    edges, ends = staged.columns, {numeric[0]: numeric[1], numeric[-1]: numeric[-2]}
    fitting = [at for at, beside in ends.items() if _may_be_labels(edges[at], edges[beside])]
    if _image_shape(len(numeric) - 1, hints):
        if len(fitting) == 1:
            return fitting[0]
        cause = "the first and the last both could" if fitting else "neither end looks like it"
    elif hints.image_shape or table.names[numeric[0]].startswith("pix"):
        return None
    elif fitting == numeric[-1:] and _is_the_only_class(numeric[-1], numeric[:-1], staged):
        return numeric[-1]
    elif odd := fitting or [at for at in ends if not _are_pixels(edges[at], edges[ends[at]])]:
        cause = f"column {table.title_of(odd[-1])} could be the labels or a value like the rest"
    else:
        return None
    raise FeedbenchError(
        f"Cannot tell which column of {table.text.file} holds the labels: {cause}. {_WAY_ON}"
    )


def _are_pixels(column: Array, beside: Array) -> bool:
    """Returns whether both columns hold bytes, or both fractions of white."""
    # Classes fill a range that is their own.
    both, distinct = np.concatenate([column, beside]), np.unique(column)
    if np.abs(both).max() <= 1:
        return True
    is_filled = 0 < np.ptp(distinct) < 2 * len(distinct)
    stands_out = is_filled and abs(distinct[-1] - beside.max()) > _LIKE_BRIGHTNESS
    return not stands_out and bool((both == both.clip(0, 255).round()).all())


def _may_be_labels(column: Array, beside: Array) -> bool:
    distinct = np.unique(column)
    if len(distinct) < 2 or (distinct % 1).any():
        return False
    is_as_bright_as_its_neighbour = 127 < distinct[-1] <= 255 and beside.max() > 127
    is_dense = np.ptp(distinct) < max(_FEW_CLASSES, 2 * len(distinct))
    return bool(is_dense and not is_as_bright_as_its_neighbour)


def _may_be_stray(file: Path, is_beside_images: bool) -> bool:
    """Returns whether the table is narrow, or lists the images beside it."""
    start = streams.unpacked_head(file)
    cells = max(len(re.findall(rb"[^,;\t|]+", line)) for line in start.splitlines())
    return cells < _FEWEST_SURE_PIXELS or (is_beside_images and listing.names_an_image(start))


FORMAT = Format(
    read=read,
    precedence=Precedence.CONTAINER,
    matches_text=lambda file: file.table_kind == "pixel-csv",
    may_be_stray=_may_be_stray,
)
