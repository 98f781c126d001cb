"""Makes a Source of a Table. Images may stay where they are; all else is converted once."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from feedbench.data import clip_lists
from feedbench.data.arrays import values
from feedbench.data.columnar import choice, classes, copies
from feedbench.data.columnar.choice import Chosen
from feedbench.data.columnar.table import Table
from feedbench.data.delimited import roles
from feedbench.data.files import choosing, labels, listing
from feedbench.data.files.labels import MISSING, Labels
from feedbench.data.found import NO_HINTS, Bad, Hints, Metadata, nothing_readable
from feedbench.data.rows import TextSource
from feedbench.data.source import Source
from feedbench.data.storage.file import File
from feedbench.data.stored import Array, Rows, StoredRows, loaded_if_small
from feedbench.data.text import parsed
from feedbench.errors import FeedbenchError
from feedbench.units import plural


def read(
    table_of: type[Table], is_shard: Callable[[Path], bool], kind: str, path: Path, hints: Hints
) -> Source:
    """Reads a file, the training shards of a folder, or those in a repository's data/."""
    is_a_repository = (path / "data").is_dir() and not choosing.files_in(path, is_shard)
    files, notes = choosing.shards(path / "data" if is_a_repository else path, is_shard, kind)
    source = read_shards(table_of, [*map(File.at, files)], str(path), hints)
    return replace(source, found=source.found.noting(notes))


def is_named_as_metadata(file: Path) -> bool:
    words = {"meta", "metadata", "index", "info", "stats"} & {*choosing.words(file.name)}
    return bool(words) or choosing.is_named_as_labels(file.name)


def may_be_stray(table_of: type[Table], file: Path, has_images: bool) -> bool:
    """Returns whether a file is named as metadata, or is only about the images beside it."""
    try:
        if has_images:
            table = table_of([File.at(file)], str(file), NO_HINTS)
            has_own = table.types[choice.samples(table, NO_HINTS)[0]] == "bytes"
            if listing.has_class_folders(file.parent) and not (has_own or labels_files(table)):
                return True
    except FeedbenchError:
        return True
    return is_named_as_metadata(file) or file.with_suffix(".tar").exists()  # as img2dataset's is


def labels_files(table: Table) -> bool:
    """Returns whether a table labels files that are found from it, or picks those for training."""
    sample, kind = choice.samples(table, NO_HINTS)
    if not (listed := choice.strings(table, sample)) or kind not in ("image", "clip"):
        return False
    file = Path(table.files[0].location)
    picks = choosing.split_of(file.name) == "train" and not listing.has_class_folders(file.parent)
    says_more = picks or choice.likely_labels(table, sample, kind)
    return bool(says_more) and any(map(copies.search_from(file, listed[0]).locate, listed))


def read_shards(table_of: type[Table], files: Sequence[File], origin: str, hints: Hints) -> Source:
    chosen = choice.choose(table := table_of(files, origin, hints), hints)
    table.damaged.clear()  # of the columns that were only looked at
    has_images = chosen.kind == "image" and table.types[chosen.sample] == "bytes"
    if make := table.images_in_place(chosen.sample) if has_images else None:
        marks, found = _labelled(table, chosen, hints)
    else:
        table.require_local("only images that are inside its files are read in place")
        write = partial(_write, table, chosen, hints)
        local = [Path(file.location) for file in files]
        folder, found = parsed.parse_once(local, table.format, hints, write)
        marks, table.starts = parsed.labels_in(folder), found.details["starts"]
    if not len(kept := np.flatnonzero(marks.numbers != MISSING)):
        raise nothing_readable(origin, found.bad)
    details = {"shards": len(table.files), "key": table.title(chosen.sample)}
    found = replace(found, details=details | {"labels": chosen.label})
    marks = marks._replace(numbers=marks.numbers[kept])
    if has_images:
        make = partial(make or copies.images(folder, table), kept)
    elif chosen.kind == "text":
        make = partial(TextSource, array=_some(copies.cells(folder, table), kept))
    elif chosen.kind == "array":
        rows = _some(copies.arrays(folder, hints.image_shape), kept)
        return values.source(rows, marks, origin, found, lambda at: f"sample {at:,} of {origin}")
    else:
        paths, notes = copies.paths(folder, table, chosen, kept)
        found = found.noting(notes)
        if chosen.are_transcripts:
            return copies.transcribed(folder, table, kept, paths).source(Path(origin), found)
        return clip_lists.labelled_files(paths, marks, chosen.kind == "clip", origin, found)
    return make(**marks.fields(origin, found))


def _some(rows: StoredRows, kept: Array) -> Rows:
    return loaded_if_small(rows if len(kept) == len(rows) else rows.select(kept))


def _write(table: Table, chosen: Chosen, hints: Hints, folder: Path) -> Metadata:
    copies.write(folder, table, chosen)
    marks, found = _labelled(table, chosen, hints)
    parsed.save_labels(folder, marks)
    return replace(found, details={"starts": table.starts})


def _labelled(table: Table, chosen: Chosen, hints: Hints) -> tuple[Labels, Metadata]:
    """Returns every row's label, which is MISSING if it is left out, and what was found."""
    if chosen.label and not chosen.are_transcripts:
        marks = classes.numbered(table, chosen.label, hints)
    else:
        marks = labels.absent(table.starts[-1], hints)
    notes, held_out = [*chosen.notes, *table.notes], list[int]()
    for name in filter(roles.is_named_as_splits, table.types):
        if name not in (chosen.sample, chosen.label) and (rows := _held_out(table, name)):
            notes.append(f"Read only the rows that column '{name}' gives to training.")
            held_out += rows
    marks.numbers[[*table.damaged]] = MISSING
    is_bad = marks.numbers == MISSING
    marks.numbers[held_out], is_bad[held_out] = MISSING, False
    if not chosen.label and (blank := [r for r, c in table.damaged.items() if c == copies.BLANK]):
        is_bad[blank] = False  # a corpus has such lines between its paragraphs
        notes.append(f"Passed over {plural(len(blank), 'row')} with a blank text.")
    rows = np.flatnonzero(is_bad).tolist()
    bad = (Bad(table.place(row), table.damaged.get(row, "it has no label")) for row in rows)
    return marks, Metadata(table.format, (), tuple(bad), tuple(notes))


def _held_out(table: Table, column: str) -> list[int]:
    """Returns the rows that a column puts in other splits. One with no split is damaged."""
    kept, rows = roles.training_values(column, map(str, table.cells(column))), []
    for row, cell in enumerate(table.cells(column) if kept else ()):
        if cell is None:
            table.damaged.setdefault(row, "it names no split")
        elif str(cell) not in kept:
            rows.append(row)
    return rows
