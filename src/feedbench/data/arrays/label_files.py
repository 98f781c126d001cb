"""Reads a file of labels that --label-key names: an array, or text with one label a line."""

import os
from pathlib import Path

import numpy as np

from feedbench.data import registry
from feedbench.data.arrays.listed import ArrayFormat
from feedbench.data.files import labels
from feedbench.data.files.choosing import LABEL_WORDS, words
from feedbench.data.found import Hints
from feedbench.data.stored import Array
from feedbench.data.text import decoding
from feedbench.data.text.decoding import TextFile

_LONGEST, _ALL = 200, slice(None)


def named(hints: Hints, *folders: Path) -> Path | None:
    """Returns the file that --label-key names, if any. Its path may start from one of `folders`."""
    if not hints.label_key or labels.unwanted(hints):
        return None
    given = os.path.expanduser(hints.label_key)  # noqa: PTH111 - Path's would fail on "~typo"
    return next(filter(os.path.isfile, [folder / given for folder in (Path(), *folders)]), None)


def read(file: Path, count: int, hints: Hints, rows: Array | slice = _ALL) -> labels.Labels:
    """Returns the labels in `rows` of a file that must hold `count` of them."""
    notes: tuple[str, ...] = ()
    readers = (each for each in registry.load_all().values() if isinstance(each, ArrayFormat))
    reader = next((each for each in readers if each.is_named_so(file)), None)
    if reader is None:
        values = _lines(text := decoding.text_of(file, hints), count)
        notes = (f"Read the labels in {file.name} as {text.encoding}.",)
    else:
        arrays = reader.list_arrays(file)
        likely = [each for each in arrays if LABEL_WORDS & set(words(each.key))] or arrays
        fitting = [each for each in likely if each.shape[:1] == (count,)] or likely
        if len(fitting) != 1:
            raise labels.unusable(str(file), f"it holds {len(fitting):,} arrays that could be them")
        values = fitting[0].as_labels()
    if len(values) != count:
        raise labels.unusable(str(file), f"it holds {len(values):,} for {count:,} samples")
    numbered = labels.numbered(values[rows], str(file))
    return numbered._replace(notes=(*notes, *numbered.notes))


def _lines(text: TextFile, count: int) -> Array:
    lines: list[str] = []
    for number, line in text.lines():
        if len(line) > _LONGEST or set(line.strip()) & set(",;\t\0"):
            raise labels.unusable(str(text.file), f"line {number:,} is not one label")
        lines.append(line.strip())
    while len(lines) > count and not lines[-1]:
        lines.pop()
    if len(lines) > count and LABEL_WORDS.union(["class"]) & set(words(lines[0])):
        del lines[0]  # a header
    return np.array(lines, object)
