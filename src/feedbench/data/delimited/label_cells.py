"""Keeps a column of labels as small codes until all its spellings are known."""

import unicodedata

import numpy as np

from feedbench.data.delimited import columns
from feedbench.data.delimited.tables import Table
from feedbench.data.files import labels, listing
from feedbench.data.files.labels import Labels
from feedbench.data.found import Hints
from feedbench.data.stored import Array
from feedbench.errors import FeedbenchError

# Among numbers these mark a missing one. Among names they may be classes.
_NO_NUMBER = frozenset(("na", "n/a", "null", "none", "?", "-"))
_NO_VALUE = ("nan", "-nan", "+nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!")


class LabelCells:
    def __init__(self, table: Table, at: int, hints: Hints) -> None:
        self._is_named = bool(hints.label_key)
        self.at, self._title, self._file = at, table.title_of(at), table.text.file
        are_numbers = columns.holds_numbers([c for c in table.column(at) if not is_missing(c)])
        self._missing = {"", *_NO_VALUE, *(_NO_NUMBER if are_numbers else ())}
        self._codes: dict[str, int] = {}

    def code(self, cell: str) -> int:
        """Returns a cell's code, for `numbered` to replace. A missing label's is negative."""
        if (cell := cell.strip()).lower() in self._missing:
            return -1
        return self._codes.setdefault(cell, len(self._codes))

    def is_a_new_number(self, cell: str) -> bool:
        return columns.is_number(cell) and cell not in self._codes

    def numbered(self, codes: Array) -> Labels:
        used, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
        spellings = np.array(list(self._codes), object)[used.astype(np.int64)]
        usual: dict[str, str] = {}
        for spelling in spellings[np.argsort(-counts, kind="stable")]:
            usual.setdefault(labels.normalised(spelling), unicodedata.normalize("NFC", spelling))
        names = np.array([usual[labels.normalised(spelling)] for spelling in spellings], object)
        each = labels.numbered(names, f"column {self._title} of {self._file}")
        notes = [f"Took the labels from column {self._title}.", *each.notes]
        if merged := [f"'{a}' as '{b}'" for a, b in zip(spellings, names, strict=True) if a != b]:
            notes.append(f"Read the label {listing.some(merged)}.")
        alone = names[np.bincount(each.numbers, counts)[each.numbers] == 1].tolist()
        words = [name for name in usual.values() if not columns.is_number(name)]
        are_slips = 0 < len(words) < len(usual) and {*words} <= {*alone} and len(alone) < len(codes)
        if are_slips and not self._is_named:
            raise FeedbenchError(
                f"Column {self._title} of {self._file} holds numbers, but for one row with "
                f"'{words[0]}'. Correct or remove that row; or, if that is a class, name the "
                "column with --label-key."
            )
        if 0 < 2 * len(alone) < len(usual):  # a total, a second header or a slip
            notes.append(f"Only one row has the label {listing.some(alone)}. Check that row.")
        return each._replace(numbers=each.numbers[places], notes=tuple(notes))


def is_missing(cell: str) -> bool:
    """Returns whether a cell in a column of numbers marks a missing one."""
    return cell.lower() in (*_NO_NUMBER, *_NO_VALUE)
