"""Reads Arrow's IPC streams and files, which Hugging Face's `save_to_disk` and Feather write."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.data.columnar import copies, sources
from feedbench.data.columnar.row_groups import in_words
from feedbench.data.columnar.table import Maker, Table, flat
from feedbench.data.files import streams
from feedbench.data.found import Hints
from feedbench.data.registry import Format, Precedence
from feedbench.data.storage.file import File

_NAME = r"\.(arrows?|feather|ipc)$"
_MARK = re.compile(rb"ARROW1\0\0|\xff{4}...\0[\x04-\x20]\0\0\0", re.DOTALL)  # a file, or a stream
_AT_ONCE = 256  # rows
_OFFSETS = {"binary": "i4", "large_binary": "i8"}


def _is_shard(file: Path) -> bool:
    if re.match(r"cache-[0-9a-f]{16}", file.name):  # `map` and `shuffle` leave these there
        return False
    return bool(re.search(_NAME, file.name.lower()) or _MARK.match(streams.head(file, 12)))


@contextmanager
def _opened(file: File, fields: Sequence[int] = ()) -> Iterator[tuple[Any, Any, Iterator[Any]]]:
    """Gives a file's mapped bytes, its schema and its batches, with only these fields if any."""
    import pyarrow as pa

    try:
        with pa.memory_map(file.location) as stored:
            mapped = stored.read_buffer()
        options = pa.ipc.IpcReadOptions(use_threads=False, included_fields=[*fields])
        if mapped[:6].to_pybytes() == b"ARROW1":
            reader = pa.ipc.open_file(mapped, options=options)
            yield mapped, reader.schema, map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = pa.ipc.open_stream(mapped, options=options)
            yield mapped, reader.schema, iter(reader)
    except (pa.ArrowException, OSError, ValueError) as error:
        raise streams.Damaged.of(Path(file.location), in_words(error)) from error


class _Arrow(Table):
    format = "arrow"

    def __init__(self, files: Sequence[File], origin: str, hints: Hints) -> None:
        super().__init__(files, origin, hints)
        self.require_local("Arrow files are mapped into memory")
        self._schemas = []
        for file in files:
            with _opened(file) as (_, schema, _):
                self._schemas.append(schema)
        self.describe(self._schemas)

    def cells(self, column: str) -> Iterator[Any]:
        for _, chunk in self._chunks(column, alone=True):
            for start in range(0, len(chunk), _AT_ONCE):
                yield from chunk.slice(start, _AT_ONCE).to_pylist()

    def images_in_place(self, column: str) -> Maker | None:
        starts, ends = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for mapped, chunk in self._chunks(column, alone=False):
            dtype, (*_, contents) = _OFFSETS.get(str(chunk.type)), chunk.buffers()
            before = contents.address - mapped.address if contents else 0
            if not dtype or not 0 <= before < mapped.size:  # a compressed buffer is a copy
                self.notes.append("The images are read from an unpacked copy.")
                return None
            offsets = np.frombuffer(chunk.buffers()[1], dtype)[chunk.offset :][: len(chunk) + 1]
            edges = before + offsets.astype(np.int64)
            starts.append(edges[:-1])
            ends.append(np.where(chunk.is_valid(), edges[1:], edges[:-1]))
        first, last = np.concatenate(starts), np.concatenate(ends)
        self.damaged |= dict.fromkeys(np.flatnonzero(first == last).tolist(), "it has no image")
        return copies.records(self, self.files, first, last)

    def _chunks(self, column: str, alone: bool) -> Iterator[tuple[Any, Any]]:
        """Yields each batch's array for a column, with the mapped bytes of its file.

        A column that is read `alone` may be a copy, but the others are not unpacked.
        """
        rows = 0
        for at, (file, schema) in enumerate(zip(self.files, self._schemas, strict=True)):
            fields = [n for n, top in enumerate(schema.names) if f"{column}.".startswith(f"{top}.")]
            with _opened(file, fields if alone else ()) as (mapped, _, batches):
                for batch in filter(len, batches):
                    own = batch if alone else batch.select(fields)
                    own.validate(full=True)  # pyarrow would follow damaged offsets anywhere
                    yield mapped, flat(own)[column].chunk(0)
                    rows += len(batch)
            self.starts[at + 1 : at + 2] = [rows]


FORMAT = Format(
    read=partial(sources.read, _Arrow, _is_shard, "Arrow files"),
    read_shards=partial(sources.read_shards, _Arrow),
    precedence=Precedence.CONTAINER,
    matches_bytes=lambda file: bool(_MARK.match(file.start)),
    usual_name=_NAME,
    sure_name=_NAME,
    may_be_stray=partial(sources.may_be_stray, _Arrow),
)
