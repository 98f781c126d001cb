"""Refuses a folder of images that would be read with the wrong labels.

Its folders may be parts of a set and not classes, masks may lie among its images, or its labels may
be in a table or a list beside them.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice, permutations, repeat
from pathlib import Path

from feedbench.data.delimited import columns, table_kinds
from feedbench.data.delimited.tables import Table
from feedbench.data.files import choosing, labels, listing, streams
from feedbench.data.files.choosing import words
from feedbench.data.files.listing import Listing, some
from feedbench.data.found import Hints
from feedbench.errors import FeedbenchError

_PARTS = frozenset((
    *("image", "images", "img", "imgs", "jpegimages", "data", "input", "inputs"),
    *("part", "batch", "shard", "chunk", "fold"),
))  # fmt: skip
_TARGETS = frozenset((
    *("mask", "masks", "label", "labels", "annotation", "annotations", "target", "targets"),
    *("gt", "groundtruth", "truth", "seg", "segmentation", "segmentations", "trimaps", "depth"),
))  # fmt: skip
_VIEWS = _TARGETS | {"lr", "hr", "rgb", "ir", "nir", "infrared", "thermal", "flow", "normals"}
_SPLITS = frozenset(("train", "validation", "test"))
_MOST_PAIRED, _IMAGES_SEEN = 4, 1000
_SUFFIXES = "|".join(map(re.escape, listing.IMAGE_SUFFIXES))
_IMAGE_SUFFIX = re.compile(f"(?i)({_SUFFIXES})$")
# The name of an image, and then more on its line: `a.jpg 3`, or `"a.jpg", "label": 3`.
_LISTED = re.compile(rf"(?i)({_SUFFIXES})\"?[ \t]*([,;:\t ][ \t]*\S|,\s*\")".encode())
_OF_A_FILE = re.compile(
    "width|height|size|channels|frames|depth|mode$|format|orientation|ratio$|split"
)
_UNREAD_TABLES = (".parquet", ".feather", ".xlsx", ".xls")
_NAMES_SEEN, _FILES_SEEN, _COLUMNS_SEEN, _START_BYTES = 1000, 8, 20, 1 << 16


def require_classes(
    root: Path, paths: Sequence[str], sizes: Mapping[str, int], others: int
) -> None:
    """Refuses folders that are parts of a set and not its classes, and masks among the images.

    `sizes` has the number of images in each folder of `root`, in the order of `paths`, and `others`
    counts the files that are no images.
    """
    first = {
        name: paths[end - size : min(end, end - size + _IMAGES_SEEN)]
        for (name, size), end in zip(
            list(sizes.items())[:_MOST_PAIRED], accumulate(sizes.values()), strict=False
        )
    }
    if len(sizes) > 1 and (cause := _why_not_classes(sizes, first, others)):
        raise FeedbenchError(
            f"The folders in {root} do not look like classes: {cause}. Name the folder that holds "
            "the images; or, if they are classes, give --format class-folders."
        )
    for name, images in (first or {"": paths[:_IMAGES_SEEN]}).items():
        inside = [path.removeprefix(f"{root.absolute() / name}/") for path in images]
        if masks := _masks_among(inside, name) or _twins_among(inside):
            raise FeedbenchError(
                f"{root / name} seems to hold masks or copies among its images ({some(masks)}), "
                "which are not read. Name a folder with only images; or, to read every file as a "
                f"sample, give --format {'class-folders' if sizes else 'image-folder'}."
            )


def _why_not_classes(
    sizes: Mapping[str, int], first: Mapping[str, Sequence[str]], others: int
) -> str | None:
    if others >= sum(sizes.values()) and all(map(str.isdecimal, sizes)):
        return "each is numbered as a part of a set is, and has a file beside every image"
    named = {name: {word for word in words(name) if not word.isdecimal()} for name in sizes}
    if parts := [name for name, own in named.items() if own & _PARTS and own <= _PARTS | _SPLITS]:
        return f"{some([f'{name}/' for name in parts])} is named as a part of a set"
    views = {min(roles): name for name, own in named.items() if (roles := own & _VIEWS)}
    are_alike = len({sizes[name] for name in views.values()}) == 1
    if are_alike and len(views) > 1 and 2 * len(views) >= len(sizes):
        return f"{some([f'{name}/' for name in views.values()])} are named as views of one picture"
    for one, other in permutations(sizes, 2) if len(sizes) <= _MOST_PAIRED else ():
        # Beside nomask/, mask/ is a class.
        roles = {word for word in named[one] & _TARGETS if word not in other.lower()}
        is_target = roles and not named[other] & _TARGETS
        if sizes[one] == sizes[other] and (is_target or _are_twins(first[one], first[other])):
            return f"{one}/ has a file for each in {other}/, as masks do"
        if is_target and _are_named_after(first[one], first[other], {*words(f"{one} {other}")}):
            return f"the files in {one}/ are named after those in {other}/, as masks are"
    return None


def _masks_among(images: Sequence[str], folder: str) -> list[str]:
    """Returns the images that seem to be masks of the others."""
    # One photo of a mask is no mask: masks are many, and have the numbers of their images.
    roles = _TARGETS - {*words(folder)}
    masks = [path for path in images if roles.intersection(words(path))]
    if 4 * len(masks) < len(images):
        return []
    others = {_numbers(path) for path in {*images} - {*masks}}
    return masks if 2 * sum(_numbers(path) in others for path in masks) >= len(masks) else []


def _twins_among(images: Sequence[str]) -> list[str]:
    """Returns all but one image of each name, if nearly every name comes with two suffixes."""
    one_of_each = {path.rpartition(".")[0]: path for path in reversed(images)}
    twins = sorted({*images} - {*one_of_each.values()})
    return twins if len(twins) >= 0.9 * len(one_of_each) > 2 else []


def _numbers(path: str) -> tuple[str, ...]:
    return tuple(filter(str.isdecimal, words(Path(path).stem)))


def _are_named_after(masks: Sequence[str], images: Sequence[str], ignored: set[str]) -> bool:
    """Returns whether most masks' names start as an image's does, as 7_color.png for 7.jpg."""
    ignored = ignored | _PARTS | _TARGETS

    def own(path: str) -> tuple[str, ...]:
        return tuple(word for word in words(Path(path).stem) if word not in ignored)

    known = {*map(own, images)}
    paired = sum(any(w[: n + 1] in known for n in range(len(w))) for w in map(own, masks))
    return 2 * paired > len(masks)


def _are_twins(ones: Sequence[str], others: Sequence[str]) -> bool:
    """Returns whether two lists of files have the same names, and never the same suffix."""
    pairs = zip(map(Path, ones), map(Path, others), strict=True)
    return len(ones) > 1 and all(a.stem == b.stem and a.suffix != b.suffix for a, b in pairs)


def require_no_label_file(
    way: Sequence[Listing], paths: Sequence[str], classes: Mapping[str, int], hints: Hints
) -> None:
    """Refuses images whose labels are in a table or a list beside them, which is not read.

    `way` has the folders from the one that was named down to the images or their classes. `classes`
    has the number of images in each, in the order of `paths`.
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
    """Yields the files and folders that seem to hold the images' labels."""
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
    """Returns whether many lines have an image's name without its suffix, and more: `a 3`."""
    rows = (os.fsdecode(line).split() for line in start.splitlines())
    ids = {_stem(row[0]) for row in rows if len(row) > 1}
    listed = len(ids.intersection(map(_stem, paths))) if ids else 0
    return listed > 2 and 2 * listed >= min(len(paths), _NAMES_SEEN)


def _is_a_list(name: str) -> bool:
    is_text = choosing.unpacked_name(Path(name)).lower().endswith((".txt", ".json", ".jsonl"))
    return is_text and not choosing.PAPERWORK.fullmatch(name)


def _labels_images(table: Table, paths: Sequence[str], classes: Mapping[str, int]) -> bool:
    """Returns whether a table names the images and says more of them than their folders do."""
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
    """Returns whether a table has the images' sizes, and no other column with few values."""
    body = table if table.header else table.headed()
    if not {"width", "height"} <= {*body.names} or choosing.split_of(table.text.file.name):
        return False
    rest = (body.column(at) for at, name in enumerate(body.names) if not _OF_A_FILE.search(name))
    has_classes = any(labels.often_repeat(cells) and len({*cells}) > 1 for cells in rest)
    return not (has_classes or columns.named_labels(body))


def _agrees(cells: Sequence[str], places: Sequence[set[str]]) -> bool:
    """Returns whether each value goes with its own folder. `places` has each row's folders."""
    fitting: dict[str, set[str]] = {}
    for cell, folders in zip(cells, places, strict=True):
        fitting[cell] = fitting.get(cell, folders) & folders
    return all(fitting.values()) and len(fitting) <= len(set[str]().union(*fitting.values()))


def _stem(path: str) -> str:
    return _IMAGE_SUFFIX.sub("", path.replace("\\", "/").rpartition("/")[2])
