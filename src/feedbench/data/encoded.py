"""Defines the sources whose samples are encoded images or clips, in files or inside shards."""

import copy
import os
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from feedbench.data import audio, blocks, images, limits, states
from feedbench.data.compact import some_paths
from feedbench.data.found import Bad, BadSample
from feedbench.data.source import Array, Kind, Source
from feedbench.data.span import Encoded, Fetched, Span, bytes_of
from feedbench.data.storage import in_flight
from feedbench.data.storage.file import File

_BLOCKS_AT_ONCE = 4
_MOST_BYTES_BETWEEN = 1_000_000  # skipping more than this takes longer than a new read


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedSource(Source):
    """Holds samples that have headers, and that each pipeline decodes with its own library.

    `sample` gives the path of a file on a disk, or else an Encoded that reads the bytes.
    """

    kind: ClassVar[Kind] = "image"

    # Shared by every subset and tiling of a source, so that each header is read once.
    _headers: dict[Hashable, Any] = field(default_factory=dict, repr=False)
    # By row, so it is no field, which `take` would keep. A Bad stands for a damaged block.
    _fetched: ClassVar[Mapping[int, bytes | Bad]] = {}

    def fetch(self, rows: Array) -> list[bytes]:
        """Returns the bytes of samples. Those of one block cost one read.

        It raises BadSample if the block is damaged.
        """
        return [bytes_of(self.sample(row)) for row in rows.tolist()]

    def connect(self, rows: Array) -> File:
        """Does what reading remote samples needs only once, and returns one of their files."""
        file: File = self.sample(int(rows[0])).file
        return file

    def holding(self, fetched: Mapping[int, bytes | Bad]) -> Self:
        """Returns a copy that decodes these rows from these bytes, and does not read them."""
        source = copy.copy(self)  # which keeps what has been worked out, as `replace` would not
        vars(source)["_fetched"] = fetched
        return source

    def prefetched(self, rows: Array) -> Self:
        if not self.is_slow_at_random:
            return self

        def fetch(some: Array) -> dict[int, bytes | Bad]:
            try:
                return dict(zip(some.tolist(), self.fetch(some), strict=True))
            except BadSample as error:  # kept, or each of its samples would read the block again
                return dict.fromkeys(some.tolist(), error.bad)

        fetched, absent = dict(self._fetched), np.setdiff1d(rows, list(self._fetched))
        at_once = in_flight.IN_FLIGHT if self.blocks is None else _BLOCKS_AT_ONCE
        with in_flight.Pool(at_once) as pool:
            for each in pool.map(fetch, blocks.reads(absent, self.blocks)):
                fetched |= each
        return self.holding(fetched)

    def encoded(self, row: int) -> str | Encoded:
        """Returns what `sample` does, or its bytes if they have been fetched."""
        if isinstance(fetched := self._fetched.get(row), Bad):
            raise BadSample.of(Bad(self.name_of(row), fetched.cause))
        if fetched is not None:
            return Fetched(fetched, self.name_of(row))
        sample: str | Encoded = self.sample(row)
        return sample

    def name_of(self, row: int) -> str:
        return str(self.sample(row))

    def work_in_python(self, reader: str) -> list[str]:
        return ["read records"]

    def needs_reference_decoder(self, reader: str) -> Array:
        """Returns a mask of the samples that tf.data or dali may refuse or decode differently."""
        return np.array([reader not in each.native_readers for each in self.headers()], dtype=bool)

    def headers(self) -> list[Any]:
        return [self.header(row) for row in range(len(self))]

    def header(self, row: int) -> Any:
        if (sample := self.sample(row)) not in self._headers:
            self._headers[sample] = self._read_header(self.encoded(row))
        return self._headers[sample]

    def decode(self, row: int) -> Any:
        return images.decode(self.encoded(row))

    def check(self, row: int) -> None:
        if getattr(self.header(row), "format", None) == "PNG":
            images.verify(self.encoded(row))
        self.decode(row)

    def _read_header(self, sample: Any) -> Any:
        return images.header(sample)


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSource(EncodedSource):
    """Holds an image in each file on a disk."""

    paths: Sequence[str] = field(repr=False)

    def take(self, rows: Array) -> Self:
        return replace(self, paths=some_paths(self.paths, rows), labels=self.labels[rows])

    def sample(self, row: int) -> str:
        return self.paths[row]

    def span_of(self, row: int) -> Span:
        return Span(self.paths[row])

    def files(self) -> Sequence[str]:
        return self.paths

    def fingerprint(self, rows: Array) -> list[object]:
        return [states.digest(states.of_files(self.paths[row] for row in rows))]

    def portable_fingerprint(self) -> Iterator[bytes]:
        yield (self.labels.packed().values if self.kind == "clip" else self.labels).tobytes()
        yield from (os.fsencode(path[path.rfind("/") :]) for path in self.paths)

    def stored_bytes(self) -> int:
        return sum(states.stat(path).st_size for path in self.paths)

    def work_in_python(self, reader: str) -> list[str]:
        return []


class ClipSource(FileSource):
    """Holds clips. `labels` is a Ragged of transcripts, with characters below `classes`."""

    kind: ClassVar[Kind] = "clip"

    def decode(self, row: int) -> Any:
        return audio.decode(self.paths[row])

    def _read_header(self, sample: str) -> audio.Header:
        return audio.header(sample)


class Range(NamedTuple):
    """Reads an image from object storage, which is all of an object or a part of one."""

    file: File
    offset: int
    size: int
    name: str

    def __str__(self) -> str:
        return self.name

    def read(self) -> bytes:
        return self.file.read(self.offset, self.size)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordSource(EncodedSource):
    """Holds encoded images that lie inside larger files."""

    shards: Sequence[File] = field(repr=False)  # uncompressed, so perhaps unpacked copies
    shard_names: Sequence[str] = field(repr=False)  # as the user knows them
    # A row a sample: the shard, the image's offset and size, the record's number and offset.
    spans: Array = field(repr=False)
    feature: str | None = None  # that holds the image, where the records are tf.Examples

    def take(self, rows: Array) -> Self:
        return replace(self, spans=self.spans[rows], labels=self.labels[rows])

    def sample(self, row: int) -> Encoded:
        shard, offset, size, number, _ = self.spans[row].tolist()
        file, name = self.shards[shard], f"record {number:,} of {self.shard_names[shard]}"
        if file.is_remote:
            return Range(file, offset, size, name)
        return Span(file.location, offset, size, name)

    def fetch(self, rows: Array) -> list[bytes]:
        if np.ptp(self.blocks[rows]):
            return super().fetch(rows)
        shards, starts, sizes = self.spans[rows, :3].T
        first, ends = int(starts.min()), starts + sizes
        try:
            run = self.shards[shards[0]].read(first, int(ends.max()) - first)
        except OSError:  # which the decoder puts into words
            return super().fetch(rows)
        return [run[start:end] for start, end in zip(starts - first, ends - first, strict=True)]

    def span_of(self, row: int) -> Span | None:
        return sample if isinstance(sample := self.sample(row), Span) else None

    def files(self) -> Sequence[str]:
        return [shard.location for shard in self.shards if not shard.is_remote]

    def fingerprint(self, rows: Array) -> list[object]:
        return [*(shard.state() for shard in self.shards), self.spans[rows].astype("<i8").tobytes()]

    def portable_fingerprint(self) -> list[bytes]:
        return [self.labels.tobytes(), self.spans.tobytes()]

    def stored_bytes(self) -> int:
        return int(self.spans[:, 2].sum())

    def work_in_python(self, reader: str) -> list[str]:
        has_a_reader = self.feature and reader == "tf.data" and not self.is_remote
        return [] if has_a_reader else super().work_in_python(reader)

    @property
    def is_remote(self) -> bool:
        return self.shards[0].is_remote

    @cached_property
    def blocks(self) -> Array:
        shards, starts, sizes = self.spans[:, :3].T
        between = starts[1:] - (starts + sizes)[:-1]
        is_apart = (np.diff(shards) != 0) | (between < 0) | (between > _MOST_BYTES_BETWEEN)
        return numbered_blocks(is_apart | (np.diff(starts // limits.BLOCK_BYTES) != 0))


def numbered_blocks(begins_one: Array) -> Array:
    """Returns `Source.blocks`, from whether each sample but the first begins a block."""
    return np.concatenate([[0], np.cumsum(begins_one)]).astype(np.int32)
