"""Follows the lists that say which files of one folder are for training."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from feedbench.data.clip_lists import classes_of
from feedbench.data.encoded import FileSource
from feedbench.data.files import listing
from feedbench.data.files.finder import SUFFIXES, without_suffix
from feedbench.data.files.listing import Listing, some
from feedbench.data.files.walking import Walk
from feedbench.data.found import Hints
from feedbench.data.source import Array
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError

_PLACES = ("", "ImageSets/Main", "ImageSets/Segmentation", "ImageSets", "annotations", "meta")
_TRAINING = ("train.txt", "train_list.txt", "training_list.txt", "trainval.txt")
_HELD_OUT = (
    *("val.txt", "valid.txt", "validation.txt", "test.txt"),
    *("val_list.txt", "validation_list.txt", "test_list.txt", "testing_list.txt"),
)
_SPLITS = ("train", "val", "valid", "validation", "test")
_FOLDERS_OF_LISTS = ("meta", "annotations", "labels", "lists", "splits")
_LIKE_A_LIST = re.compile(r"(?i)(.*[-_ ])?(train|val|test).*\.txt")
_UP_TO_A_SUFFIX = re.compile(rf"(?i).*?({'|'.join(map(re.escape, SUFFIXES))})(?=[\s,;\"]|$)")
_FIRST_NUMBERS = re.compile(r'^"?(\d+"?[\s,;]+"?)*')


def usual_files(top: Path) -> list[Path]:
    """Returns the paths at which a folder's lists are looked for."""
    return [top / place / name for place in _PLACES for name in (*_TRAINING, *_HELD_OUT)]


def training_rows(
    walk: Walk, source: FileSource, is_annotated: bool, hints: Hints
) -> tuple[Array | None, list[str]]:
    """Returns the rows in train.txt, or else those not in val.txt, or None for all; and notes."""
    unused: list[Path] = []
    for at, top in enumerate(walk.way, 1):
        above_splits = (x.path.parent for x in walk.way[at:] if listing.is_split(x.path.name))
        files = _Files(source, next(above_splits, walk.root.path).absolute(), hints)
        # Where val/ is a folder, val.txt lists its files, whose names the others may have too.
        splits = filter(listing.is_split, {*top.folders} - {*source.found.class_names})
        needs_paths = not all(map(listing.is_training, splits))
        own_held_out = () if top.path.name.lower() in _SPLITS[1:] else _HELD_OUT
        for place in _PLACES:
            training, held_out = (
                [file for name in usual if os.path.isfile(file := top.path / place / name)]  # noqa: PTH113
                for usual in (_TRAINING, own_held_out)
            )
            kept, held = files.named_in(training[:1]), files.named_in(held_out, needs_paths)
            if kept.any() and not is_annotated:  # often only some images have masks or boxes
                _require_the_rest(source, kept | held, training[0])
            if kept.any() or held.any():
                rows = np.flatnonzero(kept if kept.any() else ~held)
                lists, where = (training[:1], "not in") if kept.any() else (held_out, "in")
                shown = some([str(file.relative_to(top.path)) for file in lists])
                note = f"Left out {len(source) - len(rows):,} of the files, which are {where}"
                return (rows, [f"{note} {shown}."]) if 0 < len(rows) < len(source) else (None, [])
            unused += training + held_out
        unused += () if is_annotated else _other_lists(top)
    first, *below = (each.path.name for each in walk.way)
    if not unused or first.lower() in _SPLITS or any(map(listing.is_split, below)):
        return None, []
    shown = some(sorted({str(file.relative_to(walk.way[0].path)) for file in unused}))
    return None, [
        f"Read every file, though {shown} may hold some out. To leave those out, list the "
        "paths of the training files in train.txt."
    ]


class _Files:
    """Finds the files that lists name. Above `base`, a path may be another machine's."""

    def __init__(self, source: FileSource, base: Path, hints: Hints) -> None:
        self._source, self._above, self._hints = source, len(base.parts), hints

    def named_in(self, lists: Sequence[Path], needs_paths: bool = False) -> Array:
        """Returns whether each file is listed: by its path from `base`, or else by that's end."""
        paths, ends, meant = set[str](), set[str](), dict[str, str]()
        depths = {self._depth(path) for path in self._source.paths} if lists else set()
        for file in lists:
            with suppress(FeedbenchError):  # it is no text
                for _, line in decoding.text_of(file, self._hints).lines():
                    for name in _names_in(line.strip()):
                        parts = [x for x in without_suffix(name).split("/") if x not in ("", ".")]
                        paths.update("/".join(parts[-n:]) for n in depths if n <= len(parts))
                        if len(parts) < max(depths) and not needs_paths:
                            ends.add("/".join(parts))
        named = np.zeros(len(self._source), bool)
        for row, path in enumerate(self._source.paths if paths or ends else ()):
            parts = without_suffix(path).split("/")[-self._depth(path) :]
            named[row] = (own := "/".join(parts)) in paths
            for end in ends.intersection("/".join(parts[n:]) for n in range(1, len(parts))):
                named[row] = True
                if meant.setdefault(end, own) != own and (self._source.classes or 0) > 1:
                    raise FeedbenchError(
                        f"{some([*map(str, lists)])} lists '{end}', which could be {meant[end]} or "
                        f"{own}. Give each file's folder in it, or give --format class-folders to "
                        "read every file."
                    )
        return named

    def _depth(self, path: str) -> int:
        return max(2, path.count("/") + 1 - self._above)


def _names_in(line: str) -> set[str]:
    """Returns what may be a file's name in a line, since it may have an id and labels too."""
    if name := _UP_TO_A_SUFFIX.match(line):
        return {name[0].strip('"'), _FIRST_NUMBERS.sub("", name[0])}
    first_cell = re.split("[,;\t]", line)[0].strip('"')
    return {line, *line.split()[:1], *line.rsplit(None, 1)[:1], first_cell}


def _require_the_rest(source: FileSource, listed: Array, file: Path) -> None:
    """Refuses a list that may be stale, since most files, or a whole class, are in no split."""
    names, absent = source.found.class_names, ""
    if 2 * listed.sum() < len(source):
        absent = f"{len(source) - listed.sum():,} of the {len(source):,} files"
    elif names and (labels := classes_of(source)) is not None:
        absent = some([f"{names[n]}/" for n in np.setdiff1d(labels, labels[listed])])
    if absent:
        raise FeedbenchError(
            f"{file} leaves out {absent}, which no val.txt or test.txt lists either. If that is "
            f"meant, list them in test.txt; or give --format {source.found.format} to read "
            "every file."
        )


def _other_lists(top: Listing) -> Iterator[Path]:
    """Yields the files that are named like lists of splits, such as labels/train1.txt."""
    yield from (top.path / name for name in top.others if _LIKE_A_LIST.fullmatch(name))
    for folder in (top.path / name for name in top.folders if name.lower() in _FOLDERS_OF_LISTS):
        yield from (folder / x for x in listing.names_in(folder) if _LIKE_A_LIST.fullmatch(x))
