"""Reads Parquet files, such as a Hugging Face dataset's or those that Spark or pandas wrote."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.data import limits
from feedbench.data.columnar import sources
from feedbench.data.columnar.row_groups import ParquetShard, ParquetSource, RowGroup
from feedbench.data.columnar.table import Maker, Table, flat
from feedbench.data.files import streams
from feedbench.data.found import BadSample, Hints, nothing_readable
from feedbench.data.registry import Format, Precedence
from feedbench.data.storage.file import File
from feedbench.data.storage.in_flight import IN_FLIGHT, Pool

_NAME = r"\.(parquet|parq|pq)$"
_MARK = b"PAR1\x15"  # the header of a page follows the magic number
_EARLY_GROUPS = 8
_BUFFER_BYTES, _BATCH_BYTES, _MOST_IN_A_BATCH = 1 << 18, 1 << 22, 4096


def _is_shard(file: Path) -> bool:
    if file.name in ("_metadata", "_common_metadata"):  # Spark's summaries have only a footer
        return False
    return bool(re.search(_NAME, file.name.lower())) or streams.head(file, 5) == _MARK


class _Parquet(Table):
    format = "parquet"

    def __init__(self, files: Sequence[File], origin: str, hints: Hints) -> None:
        super().__init__(files, origin, hints)
        with Pool(IN_FLIGHT if files[0].is_remote else 1) as pool:
            readers = list(pool.map(ParquetShard.reader, shards := [*map(ParquetShard, files)]))
        self.describe([reader.schema_arrow for reader in readers])
        self._groups: dict[RowGroup, int] = {}  # with its first row in the table
        for shard, reader in zip(shards, readers, strict=True):
            start = 0
            for number in range(reader.num_row_groups):
                if rows := reader.metadata.row_group(number).num_rows:
                    self._groups[RowGroup(shard, number, start, rows)] = self.starts[-1] + start
                    start += rows
            self.starts.append(self.starts[-1] + start)
        if not self._groups:
            raise nothing_readable(origin, ())
        self._footers = {shard: each.metadata for shard, each in zip(shards, readers, strict=True)}

    def cells(self, column: str) -> Iterator[Any]:
        if not self.files[0].is_remote:
            for group in self._groups:
                yield from self._cells(group, column)
            return
        with Pool() as pool:  # only labels are read so
            for cells in pool.map(lambda group: [*self._cells(group, column)], self._groups):
                yield from cells

    def _early_cells(self, column: str) -> Iterator[Any]:
        for group in islice(self._groups, _EARLY_GROUPS):
            yield from self._cells(group, column)

    def images_in_place(self, column: str) -> Maker | None:
        sizes = np.array([self._sizes(group, column) for group in self._groups])
        if sizes.max() > limits.ROW_GROUP_BYTES:
            why = f"a row group has over {limits.ROW_GROUP_BYTES:,} bytes of images"
            self.require_local(why)
            self.notes.append(f"The images are read from an unpacked copy, since {why}.")
            return None
        groups, edges = [*self._groups], np.array([*self._groups.values(), self.starts[-1]])
        return lambda kept, **fields: ParquetSource(
            column=column, groups=groups, edges=edges, sizes=sizes[:, 0], places=kept, **fields
        )

    def _cells(self, group: RowGroup, column: str) -> Iterator[Any]:
        at_once = _BATCH_BYTES * group.rows // max(1, self._sizes(group, column)[1])
        reader, done = group.shard.reader(_BUFFER_BYTES), 0
        try:
            with group.guarded():
                at_once = min(max(1, at_once), _MOST_IN_A_BATCH)
                for batch in reader.iter_batches(at_once, [group.number], [column], False):
                    yield from flat(batch)[column].to_pylist()
                    done += len(batch)
                if done != group.rows:
                    raise ValueError("some rows are missing")
        except BadSample as error:
            for row in range(done, group.rows):
                self.damaged[self._groups[group] + row] = error.bad.cause
                yield None

    def _sizes(self, group: RowGroup, column: str) -> tuple[int, int]:
        """Returns the size of a group's column as it is stored, and unpacked."""
        footer = self._footers[group.shard]
        leaves = (f"{footer.schema.column(at).path}." for at in range(footer.num_columns))
        at = next(at for at, leaf in enumerate(leaves) if leaf.startswith(f"{column}."))
        chunk = footer.row_group(group.number).column(at)
        return chunk.total_compressed_size, chunk.total_uncompressed_size


FORMAT = Format(
    read=partial(sources.read, _Parquet, _is_shard, "Parquet files"),
    read_shards=partial(sources.read_shards, _Parquet),
    precedence=Precedence.CONTAINER,
    matches_bytes=lambda file: file.start.startswith(_MARK),
    usual_name=_NAME,
    sure_name=_NAME,
    may_be_stray=partial(sources.may_be_stray, _Parquet),
)
