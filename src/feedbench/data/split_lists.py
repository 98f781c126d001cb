"""Follows the lists that say which files of one folder are for training."""

import os
from collections.abc import Sequence
from pathlib import Path

from feedbench.data.files import listing
from feedbench.data.files.finder import without_suffix
from feedbench.data.found import Hints
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError

_PLACES = ("", "ImageSets/Main", "ImageSets/Segmentation", "annotations", "meta")
_TRAINING = ("train.txt", "train_list.txt", "training_list.txt", "trainval.txt")
_HELD_OUT = ("val.txt", "valid.txt", "test.txt", "validation_list.txt", "testing_list.txt")


def training_rows(top: Path, paths: Sequence[str], hints: Hints) -> tuple[list[int], str] | None:
    """Returns the rows in train.txt, or else those not in val.txt, and words for the rest."""
    for place in _PLACES:
        training, held_out = (
            [file for name in usual if os.path.isfile(file := top / place / name)]  # noqa: PTH113
            for usual in (_TRAINING, _HELD_OUT)
        )
        if not (lists := training[:1] or held_out):
            continue
        lines = (line for file in lists for _, line in decoding.text_of(file, hints).lines())
        try:  # a label may follow each name
            listed = {_ends(n)[0] for line in lines for n in (line.strip(), *line.split()[:1])}
        except FeedbenchError:
            continue
        rows = [at for at, p in enumerate(paths) if listed.isdisjoint(_ends(p)) != bool(training)]
        if 0 < len(rows) < len(paths):
            shown = listing.some([str(file.relative_to(top)) for file in lists])
            where = f"{'not ' * bool(training)}in {shown}"
            return rows, f"{len(paths) - len(rows):,} of the files, which are {where}"
    return None


def _ends(path: str) -> tuple[str, str]:
    """Returns a file's stem with its folder, and without."""
    parts = without_suffix(path).split("/")
    return "/".join(parts[-2:]), parts[-1]
