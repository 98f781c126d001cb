"""Refuses images whose labels are in a table or a list beside them, since those are not read."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from feedbench.data.delimited import columns, table_kinds
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import choosing, listing, streams
from feedbench.data.files.listing import Listing
from feedbench.data.found import Hints
from feedbench.data.text import text_folders
from feedbench.errors import FeedbenchError

_SUFFIXES = "|".join(map(re.escape, listing.IMAGE_SUFFIXES))
_IMAGE_SUFFIX = re.compile(f"(?i)({_SUFFIXES})$")
# The name of an image, and then more on its line: `a.jpg 3`, or `"a.jpg", "label": 3`.
_LISTED = re.compile(rf"(?i)({_SUFFIXES})\"?[ \t]*([,;:\t ][ \t]*\S|,\s*\")".encode())
_NAMES_SEEN, _FILES_SEEN, _START_BYTES = 1000, 8, 1 << 16


def require_none(
    way: Sequence[Listing], paths: Sequence[str], classes: Collection[str], hints: Hints
) -> None:
    """`way` has the folders from the one that was named down to the images or their classes."""
    for file in (file for folder in way for file in _files(folder, paths, classes, hints)):
        settled = "--format class-folders to take the folders as classes, or " * bool(classes)
        raise FeedbenchError(
            f"{file} seems to hold the labels of the images, and labels in a file of their own "
            f"are not read. Sort the images into a folder for each class; or give {settled}"
            "--label-key none to go without labels."
        )


def _files(
    folder: Listing, paths: Sequence[str], classes: Collection[str], hints: Hints
) -> Iterator[Path]:
    tables = [name for name in folder.others if ".csv" in name.lower() or ".tsv" in name.lower()]
    for name in sorted(tables, key=lambda name: "train" not in name.lower())[:_FILES_SEEN]:
        with suppress(FeedbenchError):  # then it is no table
            table = table_kinds.table_in(folder.path / name, hints, start_only=True)
            if table and _labels_images(table, paths, classes):
                yield folder.path / name
    if len(classes) > 1:
        return
    names = list(islice(folder.others, _NAMES_SEEN))
    yield from (folder.path / name for name in names if choosing.is_named_as_labels(name))
    lists = [name for name in names if _is_a_list(name)]
    for name in lists if len(lists) <= _FILES_SEEN else ():  # more are a caption for each image
        with suppress(FeedbenchError):
            if len(_LISTED.findall(streams.head(folder.path / name, _START_BYTES))) > 1:
                yield folder.path / name


def _is_a_list(name: str) -> bool:
    is_text = text_folders.unpacked_name(Path(name)).lower().endswith((".txt", ".json", ".jsonl"))
    return is_text and not choosing.PAPERWORK.fullmatch(name)


def _labels_images(table: Table, paths: Sequence[str], classes: Collection[str]) -> bool:
    rows = [row.cells for row in table.sample]
    names = {*map(simplified, (table.header or table.sample[0]).cells)}
    is_said_to = names & columns.LABEL_NAMES or choosing.split_of(table.text.file.name)
    if {"width", "height"} <= names and not is_said_to:
        return False  # it describes the files
    if 2 * sum(any(cell in classes for cell in row) for row in rows) >= len(rows):
        return False  # it agrees with the folders
    stems = [{*map(_stem, table.column(at))} for at in range(min(table.width, 20))]
    listed = set[str]().union(*stems)
    present = {stem for stem in map(_stem, paths) if stem in listed}
    return any(2 * len(each & present) >= max(3, min(len(rows), len(paths))) for each in stems)


def _stem(path: str) -> str:
    return _IMAGE_SUFFIX.sub("", path.replace("\\", "/").rpartition("/")[2])
