"""Labels as a table spells them, numbered from 0: numbers by value, and names in sorted order."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

from feedbench.data import columns, listing
from feedbench.data.stored import Array

_NO_NUMBER = frozenset(("na", "n/a", "#n/a", "nan", "null", "none", "?", "-"))


class LabelCells:
    def __init__(self, sample: Sequence[str]) -> None:
        present = [cell for cell in sample if cell.lower() not in _NO_NUMBER]
        self._are_numbers = bool(present) and all(map(columns.is_number, present))
        self._codes: dict[str, int] = {}

    def code(self, cell: str) -> int:
        """For `numbered` to replace. It is negative where the label is missing."""
        if not cell or (self._are_numbers and cell.lower() in _NO_NUMBER):
            return -1
        return self._codes.setdefault(cell, len(self._codes))

    def numbered(self, codes: Array) -> tuple[Array, tuple[str, ...]]:
        """The labels, and the names of their classes."""
        used, places = np.unique(codes, return_inverse=True)
        spellings = list(self._codes)
        names = [unicodedata.normalize("NFC", spellings[code]) for code in used.tolist()]
        # 1,000 may be a thousand or one, so it stays a name.
        if all(columns.is_number(name) and name[-4:-3] != "," for name in names):
            names = [f"{Decimal(name.replace(',', '.')).normalize() + 0:f}" for name in names]
            ordered = sorted(set(names), key=Decimal)
        else:
            ordered = sorted(set(names))
        numbers = {name: number for number, name in enumerate(ordered)}
        return np.array([numbers[name] for name in names], np.int64)[places], tuple(ordered)

    @staticmethod
    def notes(names: Sequence[str]) -> list[str]:
        notes, alike = [], Counter(name.casefold() for name in names)
        if twins := [name for name in names if alike[name.casefold()] > 1]:
            notes.append(f"Labels that differ in case are separate classes: {listing.some(twins)}.")
        if any("." in name and columns.is_number(name) for name in names):
            notes.append("Some labels are fractions. Each value was taken as a class.")
        return notes
