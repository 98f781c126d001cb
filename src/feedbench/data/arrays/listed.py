"""An array inside a file, known by its header alone."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from feedbench.data import limits
from feedbench.data.files import labels
from feedbench.data.files.choosing import PACKED, words
from feedbench.data.found import BadSample
from feedbench.data.stored import Array, Rows
from feedbench.errors import FeedbenchError

_SUFFIX = re.compile(rf"(?i)([-._]idx\d?([-._][a-z]+)?|[-._]ubyte|\.[a-z]\w{{1,4}})?{PACKED}$")


@dataclass(frozen=True, eq=False, kw_only=True)
class Listed:
    file: Path
    key: str = ""  # empty where the file is one array
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    flaw: str = ""  # why it cannot be read, and the way on; it matters only if it is chosen

    @classmethod
    def joined(cls, parts: Sequence[Self], row_shape: tuple[int, ...]) -> Rows:
        """The rows of these arrays, one after another."""
        raise NotImplementedError

    def __str__(self) -> str:
        return f"{self.key} in {self.file}" if self.key else str(self.file)

    @property
    def short_name(self) -> str:
        return f"{self.key} in {self.file.name}" if self.key else self.file.name

    @property
    def full_name(self) -> str:
        return f"{stem(self.file)}/{self.key}"

    @property
    def own_name(self) -> str:
        return self.key or stem(self.file)

    @cached_property
    def own_words(self) -> frozenset[str]:
        return frozenset(words(self.own_name))

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def require_readable(self) -> None:
        if self.flaw:
            raise FeedbenchError(f"Cannot read {self}: {self.flaw}.")
        if not self.shape or not self.nbytes:
            raise FeedbenchError(f"{self} holds no samples. Give --data another file.")
        if self.nbytes // self.shape[0] > limits.RECORD_BYTES:
            raise FeedbenchError(
                f"Each row of {self} is over the limit of {limits.RECORD_BYTES:,} bytes. "
                "Store smaller samples, along the first axis."
            )

    def as_labels(self) -> Array:
        if self.flaw:
            raise labels.unusable(str(self), self.flaw)
        self.require_readable()
        try:
            return labels.column(self.joined([self], self.shape[1:]), str(self))
        except BadSample as error:
            raise labels.unusable(*error.bad) from error


def stem(file: Path) -> str:
    return _SUFFIX.sub("", file.name, count=1)
