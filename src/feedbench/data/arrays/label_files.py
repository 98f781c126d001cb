"""A file of labels that --label-key names: an array, or text with one label a line."""

import io
import os
from pathlib import Path

import numpy as np

from feedbench.data.files import labels, streams
from feedbench.data.files.choosing import LABEL_WORDS, words
from feedbench.data.found import Hints
from feedbench.data.stored import Array

_LONGEST = 200


def named(hints: Hints, *folders: Path) -> Path | None:
    """Its path may also start from the data's folder."""
    if not hints.label_key or labels.unwanted(hints):
        return None
    given = os.path.expanduser(hints.label_key)  # noqa: PTH111 - Path's would fail on "~typo"
    return next(filter(os.path.isfile, [folder / given for folder in (Path(), *folders)]), None)


def read(file: Path, count: int) -> Array:
    from feedbench.data.arrays import hdf5, idx, npy

    reader = next((each for each in (npy, hdf5, idx) if each.is_named_so(file)), None)
    if reader is None:
        values = _lines(file, count)
    else:
        arrays = reader.listed(file)
        likely = [each for each in arrays if LABEL_WORDS & set(words(each.key))] or arrays
        fitting = [each for each in likely if each.shape[:1] == (count,)] or likely
        if len(fitting) != 1:
            raise labels.unusable(str(file), f"it holds {len(fitting):,} arrays that could be them")
        values = fitting[0].as_labels()
    if len(values) != count:
        raise labels.unusable(str(file), f"it holds {len(values):,} for {count:,} samples")
    return values


def _lines(file: Path, count: int) -> Array:
    lines: list[str] = []
    with streams.opened(file) as stream:
        encoding = "utf-16" if streams.head(file, 2) in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
        text = io.TextIOWrapper(stream, encoding, errors="backslashreplace")
        while line := text.readline(_LONGEST + 1):
            if len(line) > _LONGEST or set(line.strip()) & set(",;\t\0"):
                raise labels.unusable(str(file), f"line {len(lines) + 1:,} is not one label")
            lines.append(line.strip())
    while len(lines) > count and not lines[-1]:
        lines.pop()
    if len(lines) > count and LABEL_WORDS.union(["class"]) & set(words(lines[0])):
        del lines[0]  # a header
    return np.array(lines, object)
