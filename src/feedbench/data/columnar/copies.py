"""Copies a column of samples into a folder, in a form that can be read at random, and reads it."""

import io
import json
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from feedbench.data.clip_lists import ClipList
from feedbench.data.columnar.choice import Chosen
from feedbench.data.columnar.table import Maker, Table
from feedbench.data.compact import Paths
from feedbench.data.encoded import RecordSource
from feedbench.data.files.finder import FileFinder, FileSearch, root_of
from feedbench.data.storage.file import File
from feedbench.data.stored import Array, MappedRows, blocks
from feedbench.data.text import parsed
from feedbench.errors import FeedbenchError

BLANK = "its text is blank"
_IN_A_FOLDER = 1000


def write(folder: Path, table: Table, chosen: Chosen) -> None:
    """Writes something for every row. Those with no sample join `table.damaged`."""
    if chosen.kind == "array":
        return _write_arrays(folder, table, chosen.sample)
    samples: Iterator[Any] = _filled(table, chosen.sample, chosen.kind)
    if chosen.kind == "clip" and table.types[chosen.sample] == "bytes":
        samples = (_saved(folder, row, clip) for row, clip in enumerate(samples))
    parsed.write_texts(folder, samples)
    if chosen.label and chosen.are_transcripts:
        (folder / "transcripts").mkdir()
        parsed.write_texts(folder / "transcripts", _filled(table, chosen.label, "transcript"))


def _filled(table: Table, column: str, noun: str) -> Iterator[str | bytes]:
    for row, cell in enumerate(table.cells(column)):
        if not isinstance(cell, str | bytes) or not cell or cell.isspace():
            is_blank = noun == "text" and isinstance(cell, str)
            table.damaged.setdefault(row, BLANK if is_blank else f"it has no {noun}")
            cell = ""
        yield cell


def _saved(folder: Path, row: int, clip: Any) -> str:
    """Writes a clip to a file that is named for its row, and returns its relative path."""
    import soundfile

    name = f"{row // _IN_A_FOLDER}/row-{row + 1}"
    with suppress(RuntimeError):  # the decoder says what is wrong with it
        name += f".{soundfile.info(io.BytesIO(clip or b'')).format.lower()}"
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(clip or b"")
    return name


def _write_arrays(folder: Path, table: Table, column: str) -> None:
    dtype, shape = np.dtype(table.dtypes[column]), None
    with (folder / "arrays").open("wb") as file:
        for row, cell in enumerate(table.cells(column)):
            if not cell:
                table.damaged.setdefault(row, "it has no numbers")
                continue
            try:
                numbers = np.array(cell, dtype)
                if numbers.shape != (shape := shape or numbers.shape):
                    raise ValueError(numbers.shape)
            except (ValueError, TypeError) as error:
                raise FeedbenchError(
                    f"Column '{column}' of {table.origin} does not hold lists of numbers that "
                    f"all have one length: see {table.place(row)}. Pad or pack them to one "
                    "length, or name another column with --sample-key."
                ) from error
            file.seek(row * numbers.nbytes)
            file.write(numbers.data)
        shape = (table.starts[-1], *(shape or (1,)))
        file.truncate(math.prod(shape) * dtype.itemsize)
    (folder / "arrays.json").write_text(json.dumps([shape, dtype.str]))


def arrays(folder: Path, image_shape: tuple[int, ...] | None) -> MappedRows:
    (count, *shape), dtype = json.loads((folder / "arrays.json").read_text())
    if image_shape and shape not in ([*image_shape], [math.prod(image_shape)]):
        raise FeedbenchError(
            f"Each row has the shape {tuple(shape)}, which does not fit --image-shape. "
            "Correct it, or leave it out."
        )
    return MappedRows(str(folder / "arrays"), (count, *(image_shape or shape)), dtype)


def cells(folder: Path, table: Table) -> parsed.TextRows:
    return parsed.TextRows(str(folder / "texts"), table.starts[-1])


def images(folder: Path, table: Table) -> Maker:
    edges = cells(folder, table).edges
    return records(table, [File.at(folder / "texts")] * len(table.files), edges[:-1], edges[1:])


def records(table: Table, files: Sequence[File], starts: Array, ends: Array) -> Maker:
    """Returns what makes a source of images that lie at these offsets, with a file a shard."""

    def make(kept: Array, **fields: Any) -> RecordSource:
        shards = np.searchsorted(table.starts, kept, "right") - 1
        numbers, offsets = kept - np.array(table.starts)[shards] + 1, starts[kept]
        spans = np.stack([shards, offsets, ends[kept] - offsets, numbers, offsets], axis=1)
        names = [*map(str, table.files)]
        return RecordSource(shards=files, shard_names=names, spans=spans, **fields)

    return make


def paths(
    folder: Path, table: Table, chosen: Chosen, kept: Array
) -> tuple[Sequence[str], list[str]]:
    """Returns the files of these rows, and notes on where they were found."""
    found, searches = Paths(), dict[int, FileSearch]()
    for row, listed in zip(kept.tolist(), _texts(folder, table, kept), strict=True):
        if table.types[chosen.sample] == "bytes":
            found.add(f"{folder}/", listed)
            continue
        if "://" in listed:
            raise FeedbenchError(
                f"Column '{chosen.sample}' of {table.origin} lists URLs, which are not fetched. "
                "Download them and list the files, or name another column with --sample-key."
            )
        location = table.files[shard := table.shard_of(row)].location
        if shard not in searches:
            searches[shard] = search_from(Path(location), listed)
        # A file that is missing keeps its place, and is a bad sample once it is read.
        path = searches[shard].locate(listed) or str(Path(location).parent / listed)
        prefix, slash, name = path.rpartition("/")
        found.add(prefix + slash, name)
    return found.settled(), [*dict.fromkeys(n for each in searches.values() for n in each.notes)]


def search_from(table: Path, listed: str) -> FileSearch:
    """Returns what finds a table's files. One in a repository's data/ may list them from above."""
    beside, above = (FileFinder(each, "files") for each in (table.parent, table.parent.parent))
    is_above = not beside.finds(listed) and above.finds(listed)
    return FileSearch(table.parent.parent if is_above else root_of(table), table)


def transcribed(folder: Path, table: Table, kept: Array, paths: Sequence[str]) -> ClipList:
    clips = ClipList()
    for path, text in zip(paths, _texts(folder / "transcripts", table, kept), strict=True):
        prefix, slash, name = path.rpartition("/")
        clips.add(prefix + slash, name, text)
    return clips


def _texts(folder: Path, table: Table, kept: Array) -> Iterator[str]:
    return map(bytes.decode, chain.from_iterable(blocks(cells(folder, table).select(kept))))
