"""Numbers characters in the order in which they first appear."""

import sys
from typing import Any

import numpy as np

from feedbench.data.stored import Array


class Alphabet:
    def __init__(self) -> None:
        self.characters: list[str] = []
        self._codes = np.full(sys.maxunicode + 1, -1, np.int32)

    @property
    def dtype(self) -> np.dtype[Any]:
        """Returns the smallest type that holds every code so far."""
        return np.min_scalar_type(max(0, len(self.characters) - 1))

    def encode(self, text: str) -> Array:
        points = np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<u4")
        if len(unknown := points[self._codes[points] < 0]):
            new, first_places = np.unique(unknown, return_index=True)
            new = new[np.argsort(first_places)]
            self._codes[new] = len(self.characters) + np.arange(len(new))
            self.characters += map(chr, new.tolist())
        codes: Array = self._codes[points].astype(self.dtype)
        return codes
