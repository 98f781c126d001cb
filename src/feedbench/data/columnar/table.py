"""Defines the Table, which is the rows of some shards, read a column at a time."""

import json
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

from feedbench.data.files.choosing import some
from feedbench.data.found import Hints
from feedbench.data.source import Source
from feedbench.data.storage.file import File
from feedbench.data.storage.remote import needs_download
from feedbench.errors import FeedbenchError

Maker = Callable[..., Source]  # from the rows to keep, and the fields that every Source has
_FIRST_CELLS, _FIRST_FILES = 100, 8
# Arrow's types, by a word in their names, as in large_binary.
_TYPES = {"binary": "bytes", "string": "text", "list": "list", "null": "null"}


class Table(ABC):
    """A Table's columns are leaves, so a struct's field has a name such as `meta.label`."""

    format: str

    def __init__(self, files: Sequence[File], origin: str, hints: Hints) -> None:
        self.files, self.origin, self.hints = files, origin, hints
        self.types: dict[str, str] = {}  # "bytes", "text", "number", "list", "null" or "other"
        self.dtypes: dict[str, Any] = {}  # of the numbers in a list, where the file says
        self.features: dict[str, Any] = {}  # as Hugging Face describes the top columns
        self.notes: list[str] = []
        # These two are complete once a column has been read.
        self.starts = [0]  # the first row of each shard, and then the number of rows
        self.damaged: dict[int, str] = {}  # the cause, by row

    @abstractmethod
    def cells(self, column: str) -> Iterator[Any]:
        """Yields each row's value in bounded memory, with None where it has none."""

    def first(self, column: str) -> list[Any]:
        """Returns the first few values that a column has."""
        cells = (cell for cell in self._early_cells(column) if cell is not None)
        return [*islice(cells, _FIRST_FILES if self.types[column] == "bytes" else _FIRST_CELLS)]

    def _early_cells(self, column: str) -> Iterator[Any]:
        return self.cells(column)

    def images_in_place(self, column: str) -> Maker | None:
        """Returns what makes a source of the images, unless they must be unpacked first."""
        return None

    def shard_of(self, row: int) -> int:
        return bisect_right(self.starts, row) - 1

    def place(self, row: int) -> str:
        shard = self.shard_of(row)
        return f"row {row - self.starts[shard] + 1:,} of {self.files[shard]}"

    def require_local(self, why: str) -> None:
        if self.files[0].is_remote:
            raise needs_download(self.origin, self.files, why)

    def describe(self, schemas: Sequence[Any]) -> None:
        """Takes the columns from the shards' Arrow schemas, which must agree."""
        for file, schema in zip(self.files, schemas, strict=True):
            try:
                leaves = dict(pairs := [*_leaves(schema)])
            except UnicodeError as error:
                raise FeedbenchError(f"{file} is damaged. Download or export it again.") from error
            if len(leaves) < len(pairs):
                raise FeedbenchError(f"{file} has two columns of one name. Rename one of them.")
            leaves.pop("__index_level_0__", None)  # pandas adds it to only some shards
            types = {name: _type_of(each) for name, each in leaves.items()}
            features = _features(schema)
            if file is self.files[0]:
                self.types, self.features = types, features
                self.dtypes = {n: _dtype_of(leaves[n]) for n in types if types[n] == "list"}
            for name in self.types | types:
                pair = {self.types.get(name), types.get(name)}
                if None in pair or len(pair - {"null"}) > 1:
                    raise self.disagreement(file, f"columns, such as '{name}'")
                if class_names(features, name) != class_names(self.features, name):
                    raise self.disagreement(file, f"class names for '{name}'")
                self.types[name] = self.types[name] if types[name] == "null" else types[name]

    def disagreement(self, file: File, what: str) -> FeedbenchError:
        return FeedbenchError(
            f"{self.files[0]} and {file} have different {what}, so they are not shards of one "
            "dataset. Name one file, or a pattern that matches only the files of one."
        )

    def shown(self, columns: Sequence[str]) -> str:
        return some(dict.fromkeys(f"'{self.title(column)}'" for column in columns))

    def title(self, column: str) -> str:
        """Returns a column's name as users know it: `image`, and not `image.bytes`."""
        parent, _, leaf = column.rpartition(".")
        return parent if leaf in ("bytes", "path") and f"{parent}.bytes" in self.types else column


def flat(table: Any) -> Any:
    """Returns an Arrow table or batch as a table with a column for each field of a struct."""
    import pyarrow as pa

    table = pa.Table.from_batches([table]) if isinstance(table, pa.RecordBatch) else table
    while any(map(pa.types.is_struct, table.schema.types)):
        table = table.flatten()
    return table


def class_names(features: dict[str, Any], column: str) -> list[str] | None:
    """Returns the names of a column's classes, if it is a ClassLabel."""
    feature: Any = features
    for part in [column] if column in features else column.split("."):
        feature = feature.get(part) if isinstance(feature, dict) else None
    is_one = isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    return [*map(str, feature.get("names") or ())] if is_one else None


def _leaves(fields: Any) -> Iterator[tuple[str, Any]]:
    from pyarrow import types

    for each in fields:
        yield from (
            _leaves(each.flatten()) if types.is_struct(each.type) else [(each.name, each.type)]
        )


def _features(schema: Any) -> dict[str, Any]:
    try:
        return dict(json.loads(schema.metadata[b"huggingface"])["info"]["features"])
    except (TypeError, KeyError, ValueError):
        return {}


def _type_of(type: Any) -> str:
    from pyarrow import types

    if hasattr(type, "storage_type"):  # an extension, such as a tensor or a UUID
        return "list" if _type_of(type.storage_type) == "list" else "other"
    type = type.value_type if types.is_dictionary(type) else type
    if types.is_integer(type) or types.is_floating(type) or types.is_boolean(type):
        return "number"
    name = str(type).partition("<")[0]
    return next((kind for word, kind in _TYPES.items() if word in name), "other")


def _dtype_of(type: Any) -> Any:
    while _type_of(type) == "list":
        type = getattr(type, "storage_type", type).value_type
    return type.to_pandas_dtype() if _type_of(type) == "number" else None
