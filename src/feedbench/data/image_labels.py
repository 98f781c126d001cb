"""Looks beside a folder of images or clips for a table of their labels, and for annotations."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, islice, repeat
from pathlib import Path

from feedbench.data.delimited import file_columns, roles, table_kinds
from feedbench.data.delimited.tables import Table
from feedbench.data.files import choosing, listing, streams
from feedbench.data.files.finder import SUFFIXES, stem
from feedbench.data.files.listing import Listing, some
from feedbench.data.files.walking import Walk
from feedbench.data.found import Hints
from feedbench.errors import FeedbenchError

_SUFFIXES = "|".join(map(re.escape, SUFFIXES))
# The name of a file, and then more on its line: `a.jpg 3`, or `"a.jpg", "label": 3`.
_LISTED = re.compile(rf"(?i)({_SUFFIXES})\"?[ \t]*([,;:\t ][ \t]*\S|,\s*\")".encode())
_NO_CLASSES = re.compile(
    rb'(?i)caption|bbox|coco\b|instances|\.token|\.jpg#\d|"(text|objects|images|annotations)"\s*:'
)
_UNREAD_TABLES = (".parquet", ".feather", ".xlsx", ".xls")
_NAMES_SEEN, _FILES_SEEN, _FOLDERS_SEEN, _START_BYTES = 1000, 8, 32, 1 << 16


def table_of_labels(
    walk: Walk, classes: Mapping[str, int], hints: Hints, left_out: list[Path]
) -> tuple[Path, Path] | None:
    """Returns the folder that a table's files are under, and the table, if one has the labels.

    Tables that name the files and give them no labels join `left_out`.
    """
    found: dict[Path, Path] = {}
    unlabelled: dict[str | None, tuple[Path, Path]] = {}  # by split
    is_training = any(choosing.split_of(each.path.name) == "train" for each in walk.way)
    for root, file in _tables(walk, classes):
        if is_training and choosing.split_of(file.name) not in ("train", None):
            continue  # its ids may be the same
        said = None
        with suppress(FeedbenchError):  # then it is no table, or it lacks the keys
            if table := table_kinds.table_in(file, hints, start_only=True):
                said = _labels_files(table, walk, classes, hints)
        if said:
            found[file] = root
        elif len(classes) <= 1 and (said is not None or choosing.split_of(file.name) == "train"):
            left_out.append(file)
            unlabelled |= {} if said is None else {choosing.split_of(file.name): (root, file)}
    if not found and {"test", "validation"} & unlabelled.keys():  # the splits share a folder
        return unlabelled.get("train")
    best = [file for file in found if file.name.lower().startswith("train.")][:1]
    best = best or choosing.preferred([*found], lambda file: file.name)
    if best[1:] or (best and len(classes) > 1 and not hints.label_key):
        folders = "--format class-folders to take the folders as classes, or " * bool(classes)
        raise FeedbenchError(
            f"{some([*map(str, best)])} could hold the labels of the {walk.kind}. Name the table "
            f"to read; or give {folders}--label-key none to go without labels."
        )
    return (found[best[0]], best[0]) if best else None


def _tables(walk: Walk, classes: Mapping[str, int]) -> Iterator[tuple[Path, Path]]:
    """Yields each folder on the way with the tables in it, and those in folders such as meta/."""
    for folder in walk.way:
        places = [folder]
        for each in _beside(walk, folder, classes)[:_FOLDERS_SEEN] if len(classes) <= 1 else ():
            with suppress(FeedbenchError):  # it cannot be listed
                places += [] if listing.peek(each)[walk.kind] else [listing.of(each)]
        for place in places:
            names = [name for name in place.others if re.search(r"(?i)\.[ct]sv", name)]
            names = [name for name in names if "submission" not in name.lower()]
            names.sort(key=lambda name: "train" not in name.lower())
            files = choosing.without_twins([place.path / name for name in names[:_FILES_SEEN]])
            yield from ((folder.path, file) for file in files)


def _beside(walk: Walk, folder: Listing, classes: Mapping[str, int]) -> list[Path]:
    used = {each.path for each in walk.way} | {walk.root.path / name for name in classes}
    return [each for name in folder.folders if (each := folder.path / name) not in used]


def _labels_files(
    table: Table, walk: Walk, classes: Mapping[str, int], hints: Hints
) -> bool | None:
    """Returns whether a table adds labels or splits, or None if it names other files."""
    table, naming = file_columns.of_files(table, walk.paths, hints)
    if not naming:
        return None
    rows = [row.cells for row in table.sample if len(row.cells) >= table.width]
    listed, folders = {stem(row[naming[0]]) for row in rows}, defaultdict[str, set[str]](set)
    of_each = chain(*(repeat(name, size) for name, size in classes.items()), repeat(""))
    for name, folder in zip(map(stem, walk.paths), of_each, strict=False):
        if name in listed:
            folders[name].add(folder)
    if not folders or (len(classes) > 1 and 2 * len(folders) < min(len(listed), len(walk.paths))):
        return None
    said = file_columns.of_labels(table, naming[0], hints, walk.kind == "clips")
    if len(classes) <= 1 or hints.label_key:
        return bool(said or hints.sample_key) or roles.of_splits(table, naming) is not None
    rows = [row for row in rows if stem(row[naming[0]]) in folders]
    places = [folders[stem(row[naming[0]])] for row in rows]
    others = ([row[at] for row in rows] for at in range(table.width) if at not in naming)
    return bool(said) and not any(_agrees(cells, places) for cells in others)


def annotations(walk: Walk, classes: Mapping[str, int], known: Sequence[Path]) -> Iterator[Path]:
    """Yields the boxes and captions beside samples with no classes, and refuses lists of labels."""
    for folder in walk.way if len(classes) <= 1 else ():
        beside = _beside(walk, folder, classes)
        yield from (p for p in beside if choosing.is_named_as_labels(p.name) and p not in known)
        names = [n for n in islice(folder.others, _NAMES_SEEN) if folder.path / n not in known]
        if folder is walk.root and len(names) > 2:
            own = {*map(stem, walk.paths[:_NAMES_SEEN])}
            sidecars = [name for name in names if stem(name.rpartition(".")[0]) in own]
            yield from (folder.path / name for name in sidecars[:4])
            names = sorted({*names} - {*sidecars})
        lists = [name for name in names if _is_a_list(name)]
        for name in names:
            start = b""
            with suppress(FeedbenchError):
                is_read = name in lists[:_FILES_SEEN]
                start = streams.head(folder.path / name, _START_BYTES) if is_read else b""
            lists_them = len(_LISTED.findall(start)) > 1 or _lists_ids(start, walk.paths)
            is_named_so = choosing.is_named_as_labels(name) or name.lower().endswith(_UNREAD_TABLES)
            if _NO_CLASSES.search(os.fsencode(name) + start):
                yield folder.path / name
            elif lists_them or is_named_so:
                raise FeedbenchError(
                    f"{folder.path / name} seems to hold the labels of the {walk.kind}, in a form "
                    "that is not read from here. Name it if it is JSON Lines, Parquet or Arrow, "
                    "or save each file's name and label in a CSV; or give "
                    "--label-key none to go without labels."
                )


def _lists_ids(start: bytes, paths: Sequence[str]) -> bool:
    """Returns whether many lines have an image's name without its suffix, and more: `a 3`."""
    rows = (os.fsdecode(line).split() for line in start.splitlines())
    ids = {stem(row[0]) for row in rows if len(row) > 1}
    listed = len(ids.intersection(map(stem, paths))) if ids else 0
    return listed > 2 and 2 * listed >= min(len(paths), _NAMES_SEEN)


def _is_a_list(name: str) -> bool:
    is_text = choosing.unpacked_name(Path(name)).lower().endswith((".txt", ".json", ".jsonl"))
    return is_text and not choosing.PAPERWORK.fullmatch(name)


def _agrees(cells: Sequence[str], places: Sequence[set[str]]) -> bool:
    """Returns whether each value goes with its own folder. `places` has each row's folders."""
    fitting: dict[str, set[str]] = {}
    for cell, folders in zip(cells, places, strict=True):
        fitting[cell] = fitting.get(cell, folders) & folders
    return all(fitting.values()) and len(fitting) <= len(set[str]().union(*fitting.values()))
