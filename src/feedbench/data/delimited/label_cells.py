"""A column of labels, kept as small codes until all its spellings are known."""

import unicodedata

import numpy as np

from feedbench.data.delimited import columns
from feedbench.data.delimited.tables import Table
from feedbench.data.files import labels, listing
from feedbench.data.files.labels import Labels
from feedbench.data.stored import Array

# Among numbers these mark a missing one. Among names they may be classes.
_NO_NUMBER = frozenset(("na", "n/a", "null", "none", "?", "-"))
_NO_VALUE = ("nan", "-nan", "+nan", "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!")


class LabelCells:
    def __init__(self, table: Table, at: int) -> None:
        self.at, self._title, self._file = at, table.title_of(at), table.text.file
        present = [
            cell for cell in table.column(at) if cell.lower() not in (*_NO_NUMBER, *_NO_VALUE)
        ]
        are_numbers = columns.holds_numbers(present)
        self._missing = {"", *_NO_VALUE, *(_NO_NUMBER if are_numbers else ())}
        self._codes: dict[str, int] = {}

    def code(self, cell: str) -> int:
        """For `numbered` to replace. It is negative where the label is missing."""
        if (cell := cell.strip()).lower() in self._missing:
            return -1
        return self._codes.setdefault(cell, len(self._codes))

    def numbered(self, codes: Array) -> Labels:
        used, places, counts = np.unique(codes, return_inverse=True, return_counts=True)
        spellings = np.array(list(self._codes), object)[used.astype(np.int64)]
        usual: dict[str, str] = {}
        for spelling in spellings[np.argsort(-counts, kind="stable")]:
            usual.setdefault(_meaning(spelling), unicodedata.normalize("NFC", spelling))
        names = np.array([usual[_meaning(spelling)] for spelling in spellings], object)
        each = labels.numbered(names, f"column {self._title} of {self._file}")
        notes = [f"Took the labels from column {self._title}.", *each.notes]
        if merged := [f"'{a}' as '{b}'" for a, b in zip(spellings, names, strict=True) if a != b]:
            notes.append(f"Read the label {listing.some(merged)}.")
        alone = names[np.bincount(each.numbers, counts)[each.numbers] == 1].tolist()
        if 0 < 2 * len(alone) < len(usual):  # a total, a second header or a slip
            notes.append(f"Only one row has the label {listing.some(alone)}. Check that row.")
        return each._replace(numbers=each.numbers[places], notes=tuple(notes))


def _meaning(spelling: str) -> str:
    """POS and pos. are one class, but A and a are two."""
    plain = " ".join(unicodedata.normalize("NFKC", spelling).split())
    return plain.casefold().rstrip(".") if len(plain) > 1 and plain.strip(".") else plain
