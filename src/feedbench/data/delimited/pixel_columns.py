"""Tells a table's pixels from its labels and its index."""

import math
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np

from feedbench.data.delimited import columns
from feedbench.data.delimited.tables import Table
from feedbench.data.files import labels
from feedbench.data.found import Hints
from feedbench.data.stored import Array
from feedbench.errors import FeedbenchError

_FEW_CLASSES, _SMALLEST_IMAGE, _LIKE_BRIGHTNESS = 20, 16, 32
_MOST_IN_CLASS_ORDER = 100  # so many rows may be one of each class, whose labels look like an index
_WAY_ON = "Give --label-key first, last, none, or a column's name or number."


def starts_with_names(table: Table) -> bool:
    first = list(filter(None, table.sample[0].cells))
    numbers = [cell for cell in first if columns.is_number(cell)]
    # Pandas names columns by counting them.
    counts = ([str(start + at) for at in range(len(numbers))] for start in (0, 1))
    return not columns.holds_numbers(first) or (len(numbers) > 8 and numbers in counts)


def not_pixels(table: Table, hints: Hints) -> set[int]:
    """The columns of words or ids, and those whose names stand out among pixel0, pixel1, ..."""
    words = [at for at in range(table.width) if not columns.holds_numbers(table.column(at)[:20])]
    series = _in_a_series(table)
    is_told = hints.image_shape and image_shape(len(series), hints) is None
    odd = set(range(table.width)) - series if series and not is_told else set()
    return {*words, *columns.named_indexes(table), *odd}


def _in_a_series(table: Table) -> set[int]:
    """The columns whose names differ only in their numbers, if most are so named."""
    stems = [re.sub(r"\d+", "#", name) for name in table.names]
    counts = Counter(stem for stem in stems if "#" in stem)
    series = {at for at, stem in enumerate(stems) if counts[stem] > 2}
    return series if len(series) > 0.75 * table.width else set()


def declared_label(table: Table, apart: set[int], hints: Hints) -> int | None:
    """The column that the user or the header marks out, or the one `apart` from the pixels."""
    if hints.label_key:
        unlabelled = labels.unwanted(hints)
        return None if unlabelled else columns.keyed(table, hints.label_key, "--label-key")
    candidates = columns.named_labels(table) or [
        at for at in sorted(apart) if not columns.cannot_be_labels(table, at)
    ]
    return columns.only(table, candidates, "the labels", "--label-key") if candidates else None


def require_evidence(table: Table, pixels: list[int], hints: Hints) -> None:
    """Among measurements, neither a column's place nor its values show that it is the label."""
    if hints.label_key or hints.image_shape or columns.named(table, {"label"}):
        return
    series = _in_a_series(table)
    has_a_shape = len(pixels) >= _SMALLEST_IMAGE and image_shape(len(pixels), hints)
    if not (
        (series and columns.named_labels(table)) or (has_a_shape and (series or not table.header))
    ):
        raise FeedbenchError(
            f"{table.text.file} is a table of numbers, but neither its header nor its width shows "
            f"them to be images, so its labels cannot be told. {_WAY_ON}"
        )


def in_order(table: Table, pixels: list[int]) -> list[int]:
    """By their numbers, if they have one name. A sorted header has pixel10 before pixel2."""
    cells = table.header.cells if table.header else []
    names = {at: re.fullmatch(r"(\D*)(\d{1,9})", cells[at]) for at in pixels if at < len(cells)}
    stems = {name and name[1] for name in names.values()}
    numbers = {at: int(name[2]) for at, name in names.items() if name}
    is_one_run = len(stems) == 1 and len({*numbers.values()}) == len(pixels)
    return sorted(pixels, key=numbers.__getitem__) if is_one_run else pixels


def image_shape(width: int, hints: Hints) -> tuple[int, ...] | None:
    if hints.image_shape:
        return hints.image_shape if math.prod(hints.image_shape) == width else None
    grey, colour = math.isqrt(width), math.isqrt(width // 3)
    if grey > 1 and grey**2 == width:
        return grey, grey
    return (colour, colour, 3) if colour > 1 and 3 * colour**2 == width else None


def is_index(first: Array, width: int, has_label: bool, hints: Hints) -> bool:
    """Whether the first of `width` columns numbers the rows. One of them may be the labels."""
    if len(first) < 2 or (first % 1).any() or len(np.unique(first)) < len(first):
        return False
    if len(first) > _MOST_IN_CLASS_ORDER and np.ptp(first) < 2 * len(first):
        return True
    fits_as_it_is = image_shape(width, hints) or image_shape(width - has_label, hints)
    return bool(image_shape(width - has_label - 1, hints)) and not fits_as_it_is


def inferred_label(
    table: Table, numeric: list[int], edges: Mapping[int, Array], hints: Hints
) -> int | None:
    """The first or last of the `numeric` columns. `edges` has the values of those near the ends."""
    ends = {numeric[0]: numeric[1], numeric[-1]: numeric[-2]}
    fitting = [at for at, beside in ends.items() if _may_be_labels(edges[at], edges[beside])]
    if image_shape(len(numeric) - 1, hints):
        if len(fitting) == 1:
            return fitting[0]
        cause = "the first and the last both could" if fitting else "neither end looks like it"
    elif hints.image_shape or table.names[numeric[0]].startswith("pix"):
        return None
    elif odd := fitting or [at for at in ends if not _are_pixels(edges[at], edges[ends[at]])]:
        cause = f"column {table.title_of(odd[-1])} could be the labels or a value like the rest"
    else:
        return None
    raise FeedbenchError(
        f"Cannot tell which column of {table.text.file} holds the labels: {cause}. {_WAY_ON}"
    )


def _are_pixels(column: Array, beside: Array) -> bool:
    """Both are bytes, or both fractions of white. Classes fill a range that is their own."""
    both, values = np.concatenate([column, beside]), np.unique(column)
    if np.abs(both).max() <= 1:
        return True
    is_filled = 0 < np.ptp(values) < 2 * len(values)
    stands_out = is_filled and abs(values[-1] - beside.max()) > _LIKE_BRIGHTNESS
    return not stands_out and bool((both == both.clip(0, 255).round()).all())


def _may_be_labels(column: Array, beside: Array) -> bool:
    values = np.unique(column)
    if len(values) < 2 or (values % 1).any():
        return False
    is_as_bright_as_its_neighbour = 127 < values[-1] <= 255 and beside.max() > 127
    is_dense = np.ptp(values) < max(_FEW_CLASSES, 2 * len(values))
    return bool(is_dense and not is_as_bright_as_its_neighbour)
