"""Refuses images whose labels are in a table or a list beside them, since those are not read."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path

from feedbench.data.delimited import columns, table_kinds
from feedbench.data.delimited.tables import Table
from feedbench.data.files import choosing, labels, listing, streams
from feedbench.data.files.listing import Listing
from feedbench.data.found import Hints
from feedbench.data.text import text_folders
from feedbench.errors import FeedbenchError

_SUFFIXES = "|".join(map(re.escape, listing.IMAGE_SUFFIXES))
_IMAGE_SUFFIX = re.compile(f"(?i)({_SUFFIXES})$")
# The name of an image, and then more on its line: `a.jpg 3`, or `"a.jpg", "label": 3`.
_LISTED = re.compile(rf"(?i)({_SUFFIXES})\"?[ \t]*([,;:\t ][ \t]*\S|,\s*\")".encode())
_OF_A_FILE = re.compile(
    "width|height|size|channels|frames|depth|mode$|format|orientation|ratio$|split"
)
_UNREAD_TABLES = (".parquet", ".feather", ".xlsx", ".xls")
_NAMES_SEEN, _FILES_SEEN, _COLUMNS_SEEN, _START_BYTES = 1000, 8, 20, 1 << 16


def require_none(
    way: Sequence[Listing], paths: Sequence[str], classes: Mapping[str, int], hints: Hints
) -> None:
    """`way` has the folders from the one that was named down to the images or their classes.
    `classes` has the number of images in each, in the order of `paths`.
    """
    for file in _holders(way, paths, classes, hints):
        settled = "--format class-folders to take the folders as classes, or " * bool(classes)
        raise FeedbenchError(
            f"{file} seems to hold the labels of the images, and labels in a file of their own "
            f"are not read. Sort the images into a folder for each class; or give {settled}"
            "--label-key none to go without labels."
        )


def _holders(
    way: Sequence[Listing], paths: Sequence[str], classes: Mapping[str, int], hints: Hints
) -> Iterator[Path]:
    for folder in way:
        yield from _tables(folder, paths, classes, hints)
    if len(classes) > 1:
        return
    used = {folder.path for folder in way} | {way[-1].path / name for name in classes}
    for folder in way:
        yield from _lists(folder, paths)
        beside = [each for name in folder.folders if (each := folder.path / name) not in used]
        yield from (each for each in beside if choosing.is_named_as_labels(each.name))
        for each in beside[:_FILES_SEEN]:
            with suppress(FeedbenchError):  # it cannot be listed
                if not listing.peek(each)["images"]:
                    yield from _tables(listing.of(each), paths, classes, hints)


def _tables(
    folder: Listing, paths: Sequence[str], classes: Mapping[str, int], hints: Hints
) -> Iterator[Path]:
    tables = [name for name in folder.others if ".csv" in name.lower() or ".tsv" in name.lower()]
    tables = [name for name in tables if "submission" not in name.lower()]
    for name in sorted(tables, key=lambda name: "train" not in name.lower())[:_FILES_SEEN]:
        with suppress(FeedbenchError):  # then it is no table
            table = table_kinds.table_in(folder.path / name, hints, start_only=True)
            if table and _labels_images(table, paths, classes):
                yield folder.path / name


def _lists(folder: Listing, paths: Sequence[str]) -> Iterator[Path]:
    names = list(islice(folder.others, _NAMES_SEEN))
    yield from (folder.path / name for name in names if choosing.is_named_as_labels(name))
    yield from (folder.path / name for name in names if name.lower().endswith(_UNREAD_TABLES))
    lists = [name for name in names if _is_a_list(name)]
    for name in lists if len(lists) <= _FILES_SEEN else ():  # more are a caption for each image
        with suppress(FeedbenchError):
            start = streams.head(folder.path / name, _START_BYTES)
            if len(_LISTED.findall(start)) > 1 or _lists_ids(start, paths):
                yield folder.path / name


def _lists_ids(start: bytes, paths: Sequence[str]) -> bool:
    """Whether many lines have an image's name without its suffix, and then more: `a 3`."""
    rows = (os.fsdecode(line).split() for line in start.splitlines())
    ids = {_stem(row[0]) for row in rows if len(row) > 1}
    listed = len(ids.intersection(map(_stem, paths))) if ids else 0
    return listed > 2 and 2 * listed >= min(len(paths), _NAMES_SEEN)


def _is_a_list(name: str) -> bool:
    is_text = text_folders.unpacked_name(Path(name)).lower().endswith((".txt", ".json", ".jsonl"))
    return is_text and not choosing.PAPERWORK.fullmatch(name)


def _labels_images(table: Table, paths: Sequence[str], classes: Mapping[str, int]) -> bool:
    rows = [row.cells for row in table.sample]
    if _only_describes_files(table):
        return False
    stems = [{*map(_stem, table.column(at))} for at in range(min(table.width, _COLUMNS_SEEN))]
    listed, folders = set[str]().union(*stems), defaultdict[str, set[str]](set)
    of_each = chain(*(repeat(name, size) for name, size in classes.items()), repeat(""))
    for stem, folder in zip(map(_stem, paths), of_each, strict=False):
        if stem in listed:
            folders[stem].add(folder)
    least = max(3, min(len(rows), len(paths)))
    naming = [at for at, each in enumerate(stems) if 2 * len(each & folders.keys()) >= least]
    if not naming or len(classes) <= 1:
        return bool(naming)
    rows = [row for row in rows if len(row) >= table.width and _stem(row[naming[0]]) in folders]
    places = [folders[_stem(row[naming[0]])] for row in rows]
    others = ([row[at] for row in rows] for at in range(table.width) if at not in naming)
    said = [cells for cells in others if not all(map(listing.is_split, cells))]
    return bool(said) and not any(_agrees(cells, places) for cells in said)


def _only_describes_files(table: Table) -> bool:
    """Whether it has their sizes, and no column of anything else with a few values."""
    body = table if table.header else table.headed()
    if not {"width", "height"} <= {*body.names} or choosing.split_of(table.text.file.name):
        return False
    rest = (body.column(at) for at, name in enumerate(body.names) if not _OF_A_FILE.search(name))
    has_classes = any(labels.repeat(cells) and len({*cells}) > 1 for cells in rest)
    return not (has_classes or columns.named_labels(body))


def _agrees(cells: Sequence[str], places: Sequence[set[str]]) -> bool:
    """Whether each value goes with a folder of its own. `places` has those of each row's image."""
    fitting: dict[str, set[str]] = {}
    for cell, folders in zip(cells, places, strict=True):
        fitting[cell] = fitting.get(cell, folders) & folders
    return all(fitting.values()) and len(fitting) <= len(set[str]().union(*fitting.values()))


def _stem(path: str) -> str:
    return _IMAGE_SUFFIX.sub("", path.replace("\\", "/").rpartition("/")[2])
