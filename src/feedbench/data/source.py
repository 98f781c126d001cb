"""Defines the Source: labelled samples as native loaders read them, in rows, files or records."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from feedbench.data import audio, images
from feedbench.data.compact import some_paths
from feedbench.data.found import Metadata
from feedbench.data.span import Span
from feedbench.data.stored import Array as Array
from feedbench.data.stored import Rows, StoredRows

_PUBLIC = ("labels", "classes", "paths", "array", "sample", "numbers")  # of any kind of source


@dataclass(frozen=True, eq=False, kw_only=True)
class Source:
    labels: Any = field(repr=False)  # an int64 array, unless a kind of source says otherwise
    classes: int | None  # None where the data has no labels, which are then all 0
    origin: str
    generated: bool = False
    found: Metadata = field(default_factory=Metadata, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name in _PUBLIC or name.startswith("__")]

    def take(self, rows: Array) -> Self:
        """Returns a source of only these rows, in this order."""
        raise NotImplementedError

    def sample(self, row: int) -> Any:
        """Returns a sample in the form that a recipe's first operation takes."""
        raise NotImplementedError

    def files(self) -> Sequence[str]:
        """Returns the files that the pipelines read. One may be listed several times."""
        raise NotImplementedError

    def name_of(self, row: int) -> str:
        return f"sample {row}"

    def span_of(self, row: int) -> Span | None:
        """Returns where on disk a sample is, if it has its own bytes. Size 0 is a whole file."""
        return None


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


class ArraySource(RowSource):
    """Holds rows that are gathered a batch at a time, and need no decoding."""


class TextSource(ArraySource):
    """Holds a text in each row, as UTF-8 bytes in an array of objects."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Corpus:
    """Holds one long run of tokens, which a workload cuts into samples."""

    tokens: Rows = field(repr=False)
    classes: int  # the tokens are the whole numbers from `first` to `first + classes - 1`
    first: int = 0
    origin: str
    generated: bool = False
    found: Metadata = field(default_factory=Metadata, repr=False)

    def __len__(self) -> int:
        return len(self.tokens)


class SampleSource(Source):
    """Holds samples that are loaded one at a time, in parallel."""

    def decode(self, row: int) -> Any:
        """Decodes a sample as the reference does, or raises BadSample."""
        return self.sample(row)

    def check(self, row: int) -> None:
        self.decode(row)


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedSource(SampleSource):
    """Holds samples that have headers, and that each pipeline decodes with its own library."""

    # Shared by every subset and tiling of a source, so that each header is read once.
    _headers: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def name_of(self, row: int) -> str:
        return str(self.sample(row))

    def needs_reference_decoder(self, reader: str) -> Array:
        """Returns a mask of the samples that tf.data or dali may refuse or decode differently."""
        return np.array([reader not in each.native_readers for each in self.headers()], dtype=bool)

    def headers(self) -> list[Any]:
        return [self.header(row) for row in range(len(self))]

    def header(self, row: int) -> Any:
        if (sample := self.sample(row)) not in self._headers:
            self._headers[sample] = self._read_header(sample)
        return self._headers[sample]

    def decode(self, row: int) -> Any:
        return images.decode(self.sample(row))

    def check(self, row: int) -> None:
        if getattr(self.header(row), "format", None) == "PNG":
            images.verify(self.sample(row))
        self.decode(row)

    def _read_header(self, sample: Any) -> Any:
        return images.header(sample)


@dataclass(frozen=True, eq=False, kw_only=True)
class FileSource(EncodedSource):
    paths: Sequence[str] = field(repr=False)

    def take(self, rows: Array) -> Self:
        return replace(self, paths=some_paths(self.paths, rows), labels=self.labels[rows])

    def sample(self, row: int) -> str:
        return self.paths[row]

    def span_of(self, row: int) -> Span:
        return Span(self.paths[row])

    def files(self) -> Sequence[str]:
        return self.paths


class ImageSource(FileSource):
    """Holds an image in each file."""


class ClipSource(FileSource):
    """Holds clips. `labels` is a Ragged of transcripts, with characters below `classes`."""

    def decode(self, row: int) -> Any:
        return audio.decode(self.paths[row])

    def _read_header(self, sample: str) -> audio.Header:
        return audio.header(sample)


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordSource(EncodedSource):
    """Holds encoded images that lie inside larger files."""

    shards: Sequence[str] = field(repr=False)  # uncompressed, so perhaps unpacked copies
    shard_names: Sequence[str] = field(repr=False)  # as the user knows them
    # A row a sample: the shard, the image's offset and size, the record's number and offset.
    spans: Array = field(repr=False)
    feature: str | None = None  # that holds the image, where the records are tf.Examples

    def take(self, rows: Array) -> Self:
        return replace(self, spans=self.spans[rows], labels=self.labels[rows])

    def sample(self, row: int) -> Span:
        shard, offset, size, number, _ = self.spans[row].tolist()
        name = f"record {number:,} of {self.shard_names[shard]}"
        return Span(self.shards[shard], offset, size, name)

    def span_of(self, row: int) -> Span:
        return self.sample(row)

    def files(self) -> Sequence[str]:
        return self.shards


Data = Source | Corpus
