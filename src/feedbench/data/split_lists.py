"""Follows the lists that say which files of one folder are for training."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from feedbench.data.files import listing
from feedbench.data.files.finder import without_suffix
from feedbench.data.files.listing import Listing
from feedbench.data.found import Hints
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError

_PLACES = ("", "ImageSets/Main", "ImageSets/Segmentation", "annotations", "meta")
_TRAINING = ("train.txt", "train_list.txt", "training_list.txt", "trainval.txt")
_HELD_OUT = ("val.txt", "valid.txt", "test.txt", "validation_list.txt", "testing_list.txt")


def usual_files(top: Path) -> list[Path]:
    """Returns the paths at which a folder's lists are looked for."""
    return [top / place / name for place in _PLACES for name in (*_TRAINING, *_HELD_OUT)]


def training_rows(
    top: Listing, paths: Sequence[str], has_classes: bool, hints: Hints
) -> tuple[list[int], str] | None:
    """Returns the rows in train.txt, or else those not in val.txt, and a note on the rest."""
    # Where val/ is a folder, val.txt lists its files, whose names the others may have too.
    splits = filter(listing.is_split, (top.path.name, *top.folders))
    usual_held_out = _HELD_OUT if all(map(listing.is_training, splits)) else ()
    for place in _PLACES:
        training, held_out = (
            [file for name in usual if os.path.isfile(file := top.path / place / name)]  # noqa: PTH113
            for usual in (_TRAINING, usual_held_out)
        )
        if not (lists := training[:1] or held_out):
            continue
        lines = (line for file in lists for _, line in decoding.text_of(file, hints).lines())
        try:
            listed = {_ends(name)[0] for line in lines for name in _names_in(line.strip())}
        except FeedbenchError:
            continue
        if has_classes:
            _require_one_meaning(listed, paths, lists[0])
        rows = [at for at, p in enumerate(paths) if listed.isdisjoint(_ends(p)) != bool(training)]
        if 0 < len(rows) < len(paths):
            shown = listing.some([str(file.relative_to(top.path)) for file in lists])
            where = f"{'not ' * bool(training)}in {shown}"
            return rows, f"Left out {len(paths) - len(rows):,} of the files, which are {where}."
    return None


def _names_in(line: str) -> list[str]:
    """Returns what may be a file's name in a line, since a label may follow it."""
    return [
        line,
        *line.split()[:1],
        *line.rsplit(None, 1)[:1],
        re.split("[,;\t]", line)[0].strip('"'),
    ]


def _require_one_meaning(listed: set[str], paths: Sequence[str], file: Path) -> None:
    """Refuses a list that gives without its folder a name that several folders have."""
    meant: dict[str, str] = {}
    for path in paths:
        in_folder, bare = _ends(path)
        if bare in listed and meant.setdefault(bare, in_folder) != in_folder:
            raise FeedbenchError(
                f"{file} lists '{bare}', which could be {meant[bare]} or {in_folder}. Give each "
                "file's folder in it, or give --format class-folders to read every file."
            )


def _ends(path: str) -> tuple[str, str]:
    """Returns a file's stem with its folder, and without."""
    parts = without_suffix(path).split("/")
    return "/".join(parts[-2:]), parts[-1]
