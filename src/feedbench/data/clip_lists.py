"""Builds a ClipSource from a list of clips and transcripts, such as a manifest's table."""

import re
import unicodedata
from array import array
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.data.compact import Paths, Ragged
from feedbench.data.delimited import columns, table_kinds
from feedbench.data.delimited.tables import Row, Table, simplified
from feedbench.data.encoded import ClipSource, FileSource
from feedbench.data.files import labels, listing
from feedbench.data.files.finder import FileFinder
from feedbench.data.files.labels import Labels
from feedbench.data.found import Hints, Metadata
from feedbench.data.source import Array, Corpus, Data
from feedbench.data.text.characters import Alphabet
from feedbench.errors import FeedbenchError

_AT_ONCE = 1 << 18  # characters
_ROW_INSIDE = re.compile(rf"\n.*({'|'.join(map(re.escape, listing.AUDIO_SUFFIXES))})\b", re.I)


class ClipList:
    """Gathers clips and their transcripts, compactly enough for a million of them."""

    def __init__(self) -> None:
        self._paths, self._alphabet, self._edges = Paths(), Alphabet(), array("q", [0])
        self._codes = array("B")
        self._waiting: list[str] = []

    def __len__(self) -> int:
        return len(self._edges) - 1

    def add(self, prefix: str, name: str, transcript: str) -> None:
        transcript = unicodedata.normalize("NFC", " ".join(transcript.split()))
        self._paths.add(prefix, name)
        self._waiting.append(transcript)
        self._edges.append(end := self._edges[-1] + len(transcript))
        if end - len(self._codes) > _AT_ONCE:
            self._encode_waiting()

    def source(self, origin: Path, found: Metadata) -> ClipSource:
        """Returns the clips, with characters numbered in sorted order. The list is used up."""
        self._encode_waiting()
        alphabet = sorted(characters := self._alphabet.characters)
        codes = np.frombuffer(self._codes, self._alphabet.dtype)
        ranks = np.argsort(np.argsort([*map(ord, characters)])).astype(codes.dtype)
        for start in range(0, len(codes), _AT_ONCE):
            codes[start : start + _AT_ONCE] = ranks[codes[start : start + _AT_ONCE]]
        edges = np.frombuffer(self._edges, np.int64)
        return ClipSource(
            paths=self._paths.settled(),
            labels=Ragged(codes, edges[:-1], edges[1:]),
            classes=len(alphabet),
            origin=str(origin),
            found=replace(found, class_names=tuple(alphabet)),
        )

    def _encode_waiting(self) -> None:
        codes = self._alphabet.encode("".join(self._waiting))
        if codes.itemsize > self._codes.itemsize:
            self._codes = array(codes.dtype.char, self._codes)
        self._codes.frombytes(codes.tobytes())
        self._waiting.clear()


def labelled_files(
    paths: Sequence[str], given: Labels, are_clips: bool, origin: str, found: Metadata
) -> FileSource:
    """Returns images or clips with their classes. A clip's class is a transcript of one token."""
    fields = given.fields(origin, found)
    if are_clips:
        tokens = given.numbers.astype(np.min_scalar_type(given.numbers.max(initial=0)))
        edges = np.arange(len(paths) + 1)
        fields["labels"] = Ragged(tokens, edges[:-1], edges[1:])
    return (ClipSource if are_clips else FileSource)(paths=paths, **fields)


def classes_of(data: Data) -> Array | None:
    """Returns each sample's class, or None for a corpus and for clips with transcripts."""
    if isinstance(data, Corpus):
        return None
    if not isinstance(given := data.labels, Ragged):
        return np.asarray(given)
    return given.values[given.starts].astype(np.int64) if (given.lengths == 1).all() else None


def read_manifest(
    path: Path,
    kind: str,
    hints: Hints,
    *,
    stems: Sequence[str] = (),  # of the tables to choose in a folder that has no train
    clips_in: Callable[[Path], Path] = Path,  # from the folder of the table
    implied_suffix: str = "",
) -> ClipSource:
    """Reads a table that has a clip's path and its transcript in each row."""
    file, notes = table_kinds.choose_file(path, kind, hints, *stems)
    table = table_kinds.read_table(file, hints)
    if not table.header and [*map(_names_a_clip, table.sample[:2])] == [False, True]:
        table = table.headed()
    path_at, transcript_at = _columns(table, kind, hints)

    def complete(name: str) -> str:
        return name + implied_suffix if implied_suffix and "." not in name[-5:] else name

    # If the table is a link, its clips may be beside the link or beside what it leads to.
    finders = [FileFinder(clips_in(each.parent), "clips") for each in (file, file.resolve())]
    first = [*map(complete, table.column(path_at)[:10])]
    finder = next((each for each in finders if any(map(each.finds, first))), finders[0])
    clips = ClipList()
    for line, row in table.rows():
        name, transcript = row[path_at], row[transcript_at]
        if not name or not transcript:
            table.reject(line, f"it has no {'transcript' if name else 'file name'}")
        elif "\n" in transcript and _ROW_INSIDE.search(transcript):
            table.reject(line, "its open quote takes in the rows below it")
        else:
            clips.add(*finder.locate(complete(name)), transcript)
    if not clips:
        raise table.no_rows("clips")
    return clips.source(path, table.metadata(kind, finder.notes).noting(notes))


def _names_a_clip(row: Row) -> bool:
    return any(cell.lower().endswith(listing.AUDIO_SUFFIXES) for cell in row.cells)


def _columns(table: Table, kind: str, hints: Hints) -> list[int]:
    """Returns the column of the clips and that of the transcripts."""
    if labels.unwanted(hints):
        raise FeedbenchError("Clips need their transcripts, so --label-key cannot be none.")
    keys = {"--sample-key": hints.sample_key, "--label-key": hints.label_key}
    chosen = []
    for (flag, key), usual in zip(keys.items(), table_kinds.MANIFESTS[kind], strict=True):
        if not key and simplified(usual) not in table.names:
            raise FeedbenchError(
                f"{table.text.file} is not a {kind} manifest: it has no header that names "
                f"{usual}. Add one, or give {flag} that column's name or number."
            )
        chosen.append(columns.keyed(table, key or usual, flag))
    if chosen[0] == chosen[1]:
        raise FeedbenchError(
            f"One column of {table.text.file} cannot hold both the clips and their transcripts. "
            "Change --sample-key or --label-key."
        )
    return chosen
