"""Defines the sources whose samples are the rows of an array."""

import io
import pickle
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import numpy as np

from feedbench.data import states
from feedbench.data.source import Kind, Source
from feedbench.data.stored import Array, Rows, StoredRows, spread_rows

_ROWS_COMPARED = 1024
_PICKLER: Any = pickle._Pickler
# The first release hashed these beside the names of its classes. They are labels, not modules.
_CLASS_LABELS = {
    "MappedRows": "feedbench.data.stored",
    "_Windows": "feedbench.data.windows",
    "TextRows": "feedbench.data.text.text_rows",
    "Hdf5Rows": "feedbench.data.arrays.hdf5_rows",
    "Part": "feedbench.data.arrays.hdf5_rows",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class RowSource(Source):
    """Holds samples as the rows of an array, which may stay on disk."""

    array: Rows = field(repr=False)
    full_scale: float = 255  # the value of white

    def take(self, rows: Array) -> Self:
        some = self.array.select(rows) if isinstance(self.array, StoredRows) else self.array[rows]
        return replace(self, array=some, labels=self.labels[rows])

    def sample(self, row: int) -> Any:
        return self.array[row]

    def files(self) -> Sequence[str]:
        return self.array.files if isinstance(self.array, StoredRows) else []

    def fingerprint(self, rows: Array) -> list[object]:
        return fingerprint_of(self.array)

    def portable_fingerprint(self) -> Iterator[bytes]:
        yield from super().portable_fingerprint()
        is_held = isinstance(self.array, np.ndarray)  # reading all of any other could take hours
        for row in range(len(self)) if is_held else spread_rows(len(self), _ROWS_COMPARED):
            yield np.asarray(self.array[row]).tobytes()

    def stored_bytes(self) -> int:
        if isinstance(self.array, np.ndarray) and self.array.dtype == object:
            return sum(map(len, self.array))
        return self.array.nbytes

    def work_in_python(self, reader: str) -> list[str]:
        rows = self.array
        return [f"read rows through {rows.reader}"] if isinstance(rows, StoredRows) else []


class ArraySource(RowSource):
    """Holds rows that are gathered a batch at a time, and need no decoding."""

    kind: ClassVar[Kind] = "array"


class TextSource(ArraySource):
    """Holds a text in each row, as UTF-8 bytes in an array of objects."""

    kind: ClassVar[Kind] = "text"

    def work_in_python(self, reader: str) -> list[str]:
        return super().work_in_python(reader) + ["tokenise"] * (reader == "dali")


def fingerprint_of(rows: Rows) -> list[object]:
    """Returns the state of the rows' files and which rows they are, or else their contents."""
    if isinstance(rows, StoredRows):
        pickler = _RowsPickler(which := io.BytesIO(), protocol=4)
        pickler.fast = True  # with no memo, equal rows pickle alike
        pickler.dump(rows)
        states.flush(rows.files)
        return [*states.of_files(rows.files), which.getvalue()]
    if rows.dtype == object:
        return [states.digest(rows)]
    # The same bytes would be other numbers in another dtype.
    kind = [] if rows.dtype == np.uint8 else [rows.dtype]
    return [repr(rows.shape), np.ascontiguousarray(rows).data, *kind]


class _RowsPickler(pickle._Pickler):
    """Writes feedbench's classes without their modules, so that moving one changes no key."""

    # Importing dill, as TensorFlow and datasets do, rewrites the table of the class above.
    dispatch: ClassVar[Any] = {
        kind: save for kind, save in _PICKLER.dispatch.items() if save.__module__ == "pickle"
    } | {type: _PICKLER.save_type, dict: _PICKLER.save_dict}

    def save_global(self: Any, obj: Any, name: str | None = None) -> None:
        if not obj.__module__.startswith("feedbench."):
            return super().save_global(obj, name)  # type: ignore[misc, no-any-return]
        self.save(_CLASS_LABELS.get(obj.__name__, "feedbench"))
        self.save(obj.__name__)
        self.write(pickle.STACK_GLOBAL)
