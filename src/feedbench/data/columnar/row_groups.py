"""Reads images where they lie in Parquet files, a row group at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from feedbench.data.columnar.table import flat
from feedbench.data.encoded import EncodedSource, numbered_blocks
from feedbench.data.found import Bad, BadSample
from feedbench.data.storage.file import File
from feedbench.data.storage.in_flight import Pool
from feedbench.data.stored import Array
from feedbench.errors import FeedbenchError


class ParquetShard:
    """Holds a Parquet file's footer, which is parsed once and is not pickled."""

    def __init__(self, file: File) -> None:
        self.file, self._footer = file, None

    def __reduce__(self) -> tuple[Any, ...]:
        return ParquetShard, (self.file,)

    def reader(self, buffer_size: int = 0) -> Any:
        """Returns a ParquetFile for one thread. With no buffer, a column's chunk is one read."""
        import pyarrow as pa
        from pyarrow.parquet import ParquetFile

        try:
            reader = ParquetFile(
                pa.PythonFile(self.file.open(), "r"),
                metadata=self._footer,
                buffer_size=buffer_size,
                pre_buffer=False,  # which would read on pyarrow's threads
                page_checksum_verification=True,
            )
        except (pa.ArrowException, OSError, ValueError) as error:
            raise FeedbenchError(
                f"Cannot read {self.file} as Parquet: {in_words(error)}. "
                "Download or export it again."
            ) from error
        self._footer = reader.metadata
        return reader


class RowGroup(NamedTuple):
    shard: ParquetShard
    number: int
    start: int  # its first row in the shard
    rows: int

    def column(self, name: str) -> Any:
        """Returns one of its columns as an Arrow array."""
        with self.guarded():
            reader = self.shard.reader()
            column = flat(reader.read_row_group(self.number, [name], use_threads=False))[name]
            if len(column) != self.rows:
                raise ValueError("some rows are missing")
            return column

    @contextmanager
    def guarded(self) -> Iterator[None]:
        """Turns pyarrow's errors into BadSample. Those of object storage pass as they are."""
        import pyarrow as pa

        try:
            yield
        except (pa.ArrowException, OSError, ValueError) as error:
            where = f"rows {self.start + 1:,} to {self.start + self.rows:,} of {self.shard.file}"
            cause = f"the row group is damaged ({in_words(error)})"
            raise BadSample.of(Bad(where, cause)) from error


def in_words(error: Exception) -> str:
    return str(getattr(error, "strerror", None) or error).strip().partition("\n")[0].rstrip(".")


class _Cell(NamedTuple):
    group: RowGroup
    column: str
    at: int

    def __str__(self) -> str:
        return f"row {self.group.start + self.at + 1:,} of {self.group.shard.file}"

    def read(self) -> bytes:
        try:
            contents: bytes | None = self.group.column(self.column)[self.at].as_py()
        except BadSample as error:
            raise BadSample.of(Bad(str(self), error.bad.cause)) from error
        if not contents:
            raise BadSample.of(Bad(str(self), "it has no image"))
        return contents


@dataclass(frozen=True, eq=False, kw_only=True)
class ParquetSource(EncodedSource):
    """Holds the encoded images in one column of Parquet files."""

    reads_whole_blocks = True

    column: str
    groups: Sequence[RowGroup] = field(repr=False)
    edges: Array = field(repr=False)  # the rows at which the groups meet, through all the shards
    sizes: Array = field(repr=False)  # of the column in each group, as stored
    places: Array = field(repr=False)  # each sample's row, through all the shards

    def take(self, rows: Array) -> Self:
        return replace(self, places=self.places[rows], labels=self.labels[rows])

    def sample(self, row: int) -> _Cell:
        group = self._groups_of(place := self.places[row])
        return _Cell(self.groups[group], self.column, int(place - self.edges[group]))

    def fetch(self, rows: Array) -> list[bytes]:
        groups = self._groups_of(places := self.places[rows])
        fetched = [b""] * len(rows)  # which the decoder refuses, where a cell is null
        for group in np.unique(groups).tolist():
            column, wanted = self.groups[group].column(self.column), np.flatnonzero(groups == group)
            cells = places[wanted] - self.edges[group]
            for at, cell in zip(wanted.tolist(), cells.tolist(), strict=True):
                fetched[at] = column[cell].as_py() or b""
        return fetched

    def connect(self, rows: Array) -> File:
        shards = {self.groups[at].shard for at in np.unique(self._groups_of(self.places[rows]))}
        with Pool() as pool:
            list(pool.map(ParquetShard.reader, shards))  # which parses each footer
        return shards.pop().file

    def files(self) -> Sequence[str]:
        return [file.location for file in self._files() if not file.is_remote]

    def fingerprint(self, rows: Array) -> list[object]:
        states = [file.state() for file in self._files()]
        return [*states, self.column, self.places[rows].astype("<i8").tobytes()]

    def portable_fingerprint(self) -> list[bytes]:
        return [each.tobytes() for each in (self.labels, self.places, self.sizes)]

    def stored_bytes(self) -> int:
        return int((self.sizes / np.diff(self.edges))[self._groups_of(self.places)].sum())

    def work_in_python(self, reader: str) -> list[str]:
        return ["read row groups through pyarrow"]

    @property
    def is_remote(self) -> bool:
        return self.groups[0].shard.file.is_remote

    @cached_property
    def blocks(self) -> Array:
        is_in_another = np.diff(self._groups_of(self.places)) != 0
        return numbered_blocks(is_in_another | (np.diff(self.places) <= 0))

    def _groups_of(self, places: Any) -> Any:
        return self.edges.searchsorted(places, "right") - 1

    def _files(self) -> list[File]:
        return [group.shard.file for group in self.groups if not group.start]
