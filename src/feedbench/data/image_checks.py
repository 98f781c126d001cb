"""Looks in and beside a folder of images or clips for signs that its folders are not its labels.

They may be parts of a set or masks, or the labels may be in a table or a list.
"""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, chain, islice, permutations, repeat
from pathlib import Path

from feedbench.data.delimited import file_columns, table_kinds
from feedbench.data.delimited.tables import Table
from feedbench.data.files import choosing, listing, masks, streams
from feedbench.data.files.choosing import words
from feedbench.data.files.finder import SUFFIXES, stem
from feedbench.data.files.listing import Listing, some
from feedbench.data.files.masks import PARTS, SPLITS, TARGETS
from feedbench.data.files.walking import Walk
from feedbench.data.found import Hints
from feedbench.errors import FeedbenchError

_VIEWS = TARGETS | {"lr", "hr", "rgb", "ir", "nir", "infrared", "thermal", "flow", "normals"}
_MOST_PAIRED, _IMAGES_SEEN = 4, 1000
_SUFFIXES = "|".join(map(re.escape, SUFFIXES))
# The name of a file, and then more on its line: `a.jpg 3`, or `"a.jpg", "label": 3`.
_LISTED = re.compile(rf"(?i)({_SUFFIXES})\"?[ \t]*([,;:\t ][ \t]*\S|,\s*\")".encode())
_NO_CLASSES = re.compile(
    rb'(?i)caption|bbox|coco\b|instances|\.token|\.jpg#\d|"(text|objects|images|annotations)"\s*:'
)
_UNREAD_TABLES = (".parquet", ".feather", ".xlsx", ".xls")
_NAMES_SEEN, _FILES_SEEN, _FOLDERS_SEEN, _START_BYTES = 1000, 8, 32, 1 << 16


def are_parts(folders: Collection[str]) -> bool:
    """Returns whether folders are numbered parts of one set, as fold1/ or x_images_part_1/ are."""
    own, *others = {frozenset(masks.plain_words(name)) for name in folders} or [frozenset()]
    return len(folders) > 1 and not others and len(own & PARTS) >= min(2, len(own) or 1)


def require_classes(
    root: Path, paths: Sequence[str], sizes: Mapping[str, int], others: int
) -> None:
    """Refuses folders that may be parts of a set or masks, and what may be masks among the files.

    `sizes` has the number of samples in each folder of `root`, in the order of `paths`, and
    `others` counts the files that are no samples.
    """
    ends = zip(list(sizes.items())[:_MOST_PAIRED], accumulate(sizes.values()), strict=False)
    first = {n: paths[end - size : min(end, end - size + _IMAGES_SEEN)] for (n, size), end in ends}
    for name, images in (first or {"": paths[:_IMAGES_SEEN]}).items():
        inside = [path.removeprefix(f"{root.absolute() / name}/") for path in images]
        if doubtful := _masks_among(inside, name) or _twins_among(inside):
            flat = "image-folder (audio-folder for clips)"
            raise FeedbenchError(
                f"{root / name} seems to hold masks or copies among its samples "
                f"({some(doubtful)}), which are not read. Name a folder without them; or, to read "
                f"every file as a sample, give --format {'class-folders' if sizes else flat}."
            )
    if len(sizes) > 1 and (cause := _why_not_classes(sizes, first, others)):
        raise FeedbenchError(
            f"The folders in {root} do not look like classes: {cause}. Name the folder that holds "
            "the samples; or, if they are classes, give --format class-folders."
        )


def _why_not_classes(
    sizes: Mapping[str, int], first: Mapping[str, Sequence[str]], others: int
) -> str | None:
    if others >= sum(sizes.values()) and all(map(str.isdecimal, sizes)):
        return "each is numbered as a part of a set is, and has a file beside every image"
    named = {name: masks.plain_words(name) for name in sizes}
    if parts := [name for name, own in named.items() if own & PARTS and own <= PARTS | SPLITS]:
        return f"{some([f'{name}/' for name in parts])} is named as a part of a set"
    views = {min(roles): name for name, own in named.items() if (roles := own & _VIEWS)}
    are_alike = len({sizes[name] for name in views.values()}) == 1
    if are_alike and len(views) > 1 and 2 * len(views) >= len(sizes):
        return f"{some([f'{name}/' for name in views.values()])} are named as views of one picture"
    for one, other in permutations(sizes, 2) if len(sizes) <= _MOST_PAIRED else ():
        # Beside nomask/, mask/ is a class.
        roles = {word for word in named[one] & TARGETS if word not in other.lower()}
        is_target = roles and not named[other] & TARGETS
        if sizes[one] == sizes[other] and (is_target or _are_twins(first[one], first[other])):
            return f"{one}/ has a file for each in {other}/, as masks do"
        paired = masks.named_after(first[one], first[other], words(f"{one} {other}"))
        if is_target and 2 * paired > len(first[one]):
            return f"the files in {one}/ are named after those in {other}/, as masks are"
    return None


def _masks_among(images: Sequence[str], folder: str) -> list[str]:
    """Returns the images that seem to be masks of the others."""
    # One photo of a mask is no mask: masks are many, and have the numbers of their images.
    roles = TARGETS - {*words(folder)}
    named = [path for path in images if roles.intersection(words(path))]
    if 4 * len(named) < len(images):
        return []
    others = {_numbers(path) for path in {*images} - {*named}}
    return named if 2 * sum(_numbers(path) in others for path in named) >= len(named) else []


def _twins_among(images: Sequence[str]) -> list[str]:
    """Returns all but one image of each name, if nearly every name comes with two suffixes."""
    one_of_each = {path.rpartition(".")[0]: path for path in reversed(images)}
    twins = sorted({*images} - {*one_of_each.values()})
    return twins if len(twins) >= 0.9 * len(one_of_each) > 2 else []


def _numbers(path: str) -> tuple[str, ...]:
    return tuple(filter(str.isdecimal, words(Path(path).stem)))


def _are_twins(ones: Sequence[str], others: Sequence[str]) -> bool:
    """Returns whether two lists of files have the same names, and never the same suffix."""
    pairs = zip(map(Path, ones), map(Path, others), strict=True)
    return len(ones) > 1 and all(a.stem == b.stem and a.suffix != b.suffix for a, b in pairs)


def table_of_labels(
    walk: Walk, classes: Mapping[str, int], hints: Hints, left_out: list[Path]
) -> tuple[Path, Path] | None:
    """Returns the folder that a table's files are under, and the table, if one has the labels.

    Tables that name the files and give them no labels join `left_out`.
    """
    found: dict[Path, Path] = {}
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
    """Returns whether a table says more than the folders do, or None if it names other files."""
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
        return bool(said or hints.sample_key)
    rows = [row for row in rows if stem(row[naming[0]]) in folders]
    places = [folders[stem(row[naming[0]])] for row in rows]
    others = ([row[at] for row in rows] for at in range(table.width) if at not in naming)
    return bool(said) and not any(_agrees(cells, places) for cells in others)


def annotations(walk: Walk, classes: Mapping[str, int]) -> Iterator[Path]:
    """Yields the boxes and captions beside samples with no classes, and refuses lists of labels."""
    for folder in walk.way if len(classes) <= 1 else ():
        beside = _beside(walk, folder, classes)
        yield from (
            p for p in beside if choosing.is_named_as_labels(p.name) and p not in walk.masks
        )
        names = list(islice(folder.others, _NAMES_SEEN))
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
