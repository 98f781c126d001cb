"""Makes a Source of a Table's columns. Only images may stay where they are in it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from feedbench.data.columnar import choice, classes
from feedbench.data.columnar.table import Table
from feedbench.data.files import choosing, labels, streams
from feedbench.data.files.labels import MISSING
from feedbench.data.found import Bad, Hints, Metadata
from feedbench.data.source import Source
from feedbench.data.storage.file import File
from feedbench.errors import FeedbenchError


def read(
    path: Path,
    hints: Hints,
    table_of: Callable[[Sequence[File], str, Hints], Table],
    name: str,
    is_marked: Callable[[bytes], bool],
) -> Source:
    def is_shard(file: Path) -> bool:
        return bool(re.search(name, file.name.lower())) or is_marked(streams.head(file, 16))

    files, notes = choosing.shards(path, is_shard, "such files")
    read = source(table_of([*map(File.at, files)], str(path), hints), hints)
    return replace(read, found=read.found.noting(notes))


def source(table: Table, hints: Hints) -> Source:
    chosen = choice.choose(table, hints)
    if chosen.kind != "image" or table.types[chosen.sample] != "bytes":
        raise FeedbenchError(f"{table.origin} holds no images, and only those are read so far.")
    if chosen.label:
        marks = classes.numbered(table, chosen.label, hints)
    else:
        marks = labels.absent(table.starts[-1], hints)
    missing = np.flatnonzero(marks.numbers == MISSING).tolist()
    bad = tuple(Bad(table.place(row), table.damaged.get(row, "it has no label")) for row in missing)
    found = Metadata(table.format, marks.names, bad, (*chosen.notes, *marks.notes))
    every = table.images_in_place(
        chosen.sample, labels=marks.numbers, classes=marks.classes, origin=table.origin, found=found
    )
    if every is None:
        raise FeedbenchError(f"{table.origin} has row groups that are too large.")
    return every.take(np.flatnonzero(marks.numbers != MISSING))
