"""Defines the Source, which is labelled samples that can be read by id, and the Corpus.

A format's reader returns a RowSource, an EncodedSource or a Corpus. It may define its own subclass,
since the pipelines ask a source only for its `kind` and for what these classes declare.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from feedbench.data.found import Metadata
from feedbench.data.span import Span
from feedbench.data.stored import Array as Array
from feedbench.data.stored import Rows

Kind = Literal["array", "text", "image", "clip", "own"]
_PUBLIC = ("labels", "classes", "paths", "array", "sample", "numbers")  # of any kind of source


@dataclass(frozen=True, eq=False, kw_only=True)
class Source(ABC):
    """A Source can be pickled, and any thread or forked process can read it."""

    kind: ClassVar[Kind]  # what a sample is, which decides the recipes that apply
    reads_whole_blocks: ClassVar[bool] = False  # even for one sample, as Parquet must

    labels: Any = field(repr=False)  # an int64 array, unless a kind of source says otherwise
    classes: int | None  # None where the data has no labels, which are then all 0
    origin: str
    generated: bool = False
    found: Metadata = field(default_factory=Metadata, repr=False)

    def __len__(self) -> int:
        return len(self.labels)

    def __dir__(self) -> list[str]:
        return [name for name in super().__dir__() if name in _PUBLIC or name.startswith("__")]

    @abstractmethod
    def take(self, rows: Array) -> Self:
        """Returns a source of only these rows, in this order. They may repeat."""

    @abstractmethod
    def sample(self, row: int) -> Any:
        """Returns a sample in the form that a recipe's first operation takes."""

    @abstractmethod
    def files(self) -> Sequence[str]:
        """Returns the files on a disk that the pipelines read. One may be listed several times."""

    @abstractmethod
    def fingerprint(self, rows: Array) -> list[object]:
        """Returns texts and bytes that differ after any change to these samples, for a cache."""

    @abstractmethod
    def stored_bytes(self) -> int:
        """Returns the size of the samples as they are stored."""

    def portable_fingerprint(self) -> Iterable[bytes]:
        """Yields what decides each sample's id, and is the same for a copy on another host."""
        return [self.labels.tobytes()]

    def work_in_python(self, reader: str) -> list[str]:
        """Returns what tf.data or dali has no operator for, apart from decoding unusual files."""
        return []

    def prefetched(self, rows: Array) -> Self:
        """Returns a source that has these samples at hand, if reading each alone would be slow."""
        return self

    def name_of(self, row: int) -> str:
        return f"sample {row}"

    def span_of(self, row: int) -> Span | None:
        """Returns where on disk a sample is, if it has its own bytes. Size 0 is a whole file."""
        return None

    def decode(self, row: int) -> Any:
        """Decodes a sample as the reference does, or raises BadSample."""
        return self.sample(row)

    def check(self, row: int) -> None:
        """Raises BadSample if any pipeline would fail on a sample."""
        self.decode(row)

    @property
    def is_gathered(self) -> bool:
        """Returns whether a batch is taken in one go. Other samples are loaded one at a time."""
        return self.kind in ("array", "text")

    @property
    def is_remote(self) -> bool:
        """Returns whether each read is a request to object storage."""
        return False

    @property
    def blocks(self) -> Array | None:
        """Returns a number for each sample's block, or None if samples are stored apart.

        A block is a run of a shard that one read can fetch, such as a Parquet row group. Its
        samples are consecutive rows, and the numbers rise from 0.
        """
        return None

    @property
    def needs_streaming(self) -> bool:
        """Returns whether reading its blocks at random is so slow that no one would train so."""
        return self.reads_whole_blocks or (self.is_remote and self.blocks is not None)

    @property
    def is_slow_at_random(self) -> bool:
        """Returns whether reading one sample alone costs a request or a whole block."""
        return self.reads_whole_blocks or self.is_remote


@dataclass(frozen=True, eq=False, kw_only=True)
class Corpus:
    """Holds one long run of tokens, which a workload cuts into samples."""

    kind: ClassVar[Literal["token"]] = "token"

    tokens: Rows = field(repr=False)
    classes: int  # the tokens are the whole numbers from `first` to `first + classes - 1`
    first: int = 0
    origin: str
    generated: bool = False
    found: Metadata = field(default_factory=Metadata, repr=False)

    def __len__(self) -> int:
        return len(self.tokens)


Data = Source | Corpus
