"""Turns labels as people store them into class numbers from 0."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from feedbench.data import limits
from feedbench.data.files.choosing import some
from feedbench.data.found import Hints, Metadata
from feedbench.data.stored import Array, Rows, blocks
from feedbench.errors import FeedbenchError

MISSING = -1
_WITH_GAPS, _IN_ORDER = "classes have samples.", "were numbered from 0, in that order."
NO_LABELS = "No labels were found. If there are some, name them with --label-key."


class Labels(NamedTuple):
    numbers: Array  # MISSING for a sample that has none
    classes: int | None
    names: tuple[str, ...] = ()  # as stored, unless each class is stored as its number
    notes: tuple[str, ...] = ()

    def fields(self, origin: str, found: Metadata) -> dict[str, Any]:
        """Returns the fields that every Source has, for one with these labels."""
        found = replace(found, class_names=self.names, notes=(*found.notes, *self.notes))
        return {"labels": self.numbers, "classes": self.classes, "origin": origin, "found": found}


def unwanted(hints: Hints) -> bool:
    """Returns whether the user asked to go without labels."""
    return (hints.label_key or "").lower() == "none"


def absent(count: int, hints: Hints) -> Labels:
    """Returns the labels of data that has none, which are all 0."""
    return Labels(np.zeros(count, np.int64), None, notes=() if unwanted(hints) else (NO_LABELS,))


def unusable(where: str, cause: str) -> FeedbenchError:
    return FeedbenchError(
        f"Cannot use {where} as labels: {cause}. "
        "Choose others with --label-key, or go without them with --label-key none."
    )


def ambiguous(subject: str, candidates: str, of: str = "") -> FeedbenchError:
    return FeedbenchError(
        f"{subject} could be the labels{of} ({candidates}). "
        "Choose one with --label-key, or give --label-key none."
    )


def column(rows: Rows, where: str) -> Array:
    """Returns one value a sample, from an array shaped (N,) or (N, 1), or from one-hot rows."""
    sides = [side for side in rows.shape[1:] if side != 1]
    if len(sides) > 1 or (sides and rows.dtype.kind not in "biuf"):
        raise unusable(where, f"each has the shape {rows.shape[1:]}, and is not one class")
    if not sides:
        return np.concatenate([block.reshape(-1) for block in blocks(rows)])
    return np.concatenate([_hot(block.reshape(len(block), -1), where) for block in blocks(rows)])


def numbered(values: Array, where: str) -> Labels:
    """Numbers labels that are numbers or text. NaN and empty text mark a sample with none."""
    if values.dtype.kind not in "biufSUO":
        raise unusable(where, f"their type is {values.dtype}")
    distinct, codes = np.unique(values, return_inverse=True)
    require_few(len(distinct), where)
    meanings = _meanings(distinct.tolist(), where)
    if not (known := sorted({each for each in meanings if each is not None})):
        raise unusable(where, "all of them are empty")
    names, notes = tuple(map(str, known)), []
    number_of = {each: rank for rank, each in enumerate(known)}
    if isinstance(last := known[-1], int):
        # A few absent classes are kept, so that a subset has the numbers of the whole.
        if known[0] == 0 and last < 2 * len(known):
            names, number_of = (), {each: int(each) for each in known}
            if last >= len(known):
                notes.append(f"Only {len(known):,} of the {last + 1:,} {_WITH_GAPS}")
        else:
            notes.append(f"The labels {some(names)} {_IN_ORDER}")
    table = np.array([MISSING if each is None else number_of[each] for each in meanings], np.int64)
    return Labels(table[codes], int(table.max()) + 1, names, tuple(notes))


def is_on_numbering(note: str) -> bool:
    return note.endswith((_WITH_GAPS, _IN_ORDER))


def often_repeat(values: Sequence[str]) -> bool:
    """Returns whether at most half of the values are distinct, as with labels."""
    return 2 * len(set(values)) <= len(values)


def normalised(spelling: str) -> str:
    """Returns a label's plain spelling, in which POS and pos. are alike but A and a differ."""
    plain = " ".join(unicodedata.normalize("NFKC", spelling).split())
    return plain.casefold().rstrip(".") if len(plain) > 1 and plain.strip(".") else plain


def require_few(distinct: int, where: str) -> None:
    if distinct > limits.CLASSES:
        raise unusable(where, f"they take over {limits.CLASSES:,} values, the limit for classes")


def _hot(block: Array, where: str) -> Array:
    """Returns each one-hot row's class: the likeliest if it is smoothed, and NaN if it is empty."""
    with np.errstate(all="ignore"):
        sums = block.sum(axis=1, dtype=np.float64)
    empty = np.isnan(sums) | ~block.any(axis=1)
    if (block < 0).any() or not np.allclose(sums[~empty], 1, atol=0.01):
        raise unusable(where, f"each is {block.shape[1]:,} numbers, which are not one-hot")
    return np.where(empty, np.nan, block.argmax(axis=1))


def _meanings(values: list[bytes | str | float], where: str) -> list[int | str | None]:
    texts = [_text(value) for value in values]
    try:
        return [_whole(text, where) for text in texts]
    except ValueError:
        return [text or None for text in texts]


def _text(value: bytes | str | float) -> str:
    if isinstance(value, bytes):
        value = value.decode(errors="backslashreplace")
    return value.strip() if isinstance(value, str) else str(value + 0)  # True is 1


def _whole(text: str, where: str) -> int | None:
    if "_" in text:  # Python would read 1_2 as 12
        raise ValueError(text)
    with suppress(ValueError):
        return int(text)
    if np.isnan(number := float(text or "nan")):
        return None
    if not number.is_integer():
        raise unusable(where, f"{text} is not a whole number, so they are not classes")
    return int(number)
