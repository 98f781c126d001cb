"""Reads a text on each line of one file, with its label on the same line of another."""

import re
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.data.arrays import label_files
from feedbench.data.delimited import columns
from feedbench.data.delimited.tables import simplified
from feedbench.data.files import choosing, labels
from feedbench.data.found import NO_HINTS, Bad, Hints, Metadata
from feedbench.data.registry import Format, Precedence, SniffedFile
from feedbench.data.rows import TextSource
from feedbench.data.text import decoding, parsed
from feedbench.errors import FeedbenchError

_FEWEST_LABELS, _FILES_SEEN, _MOST_UNNAMED = 4, 1000, 8
_OF_CLASSES = re.compile(r"(?i)labels?(\.txt)?|.*(name|map|list|\.json).*")
_OTHER_WAYS = "If it holds no labels, give --format class-files or --format corpus."


def read(path: Path, hints: Hints = NO_HINTS) -> TextSource:
    what = "file of texts with a file of labels beside it"
    file, notes = choosing.one_file(path, what, [lambda each: bool(labels_of(each, hints))])
    lists = [] if labels.unwanted(hints) else labels_of(file, hints)
    if len(lists) != 1 and not labels.unwanted(hints):
        raise FeedbenchError(
            f"Cannot tell which file holds the labels of {file}. Name it with --label-key."
        )
    write = partial(_write, file, lists, hints)
    folder, found = parsed.parse_once([file, *lists], "text-lines", hints, write)
    source = parsed.text_source(folder, found, path, notes)
    return source.take(np.flatnonzero(source.labels != labels.MISSING)) if found.bad else source


def labels_of(file: Path, hints: Hints) -> list[Path]:
    """Returns the files beside a text, and of its split, that may hold its labels."""
    if choosing.is_named_as_labels(file.name) or not (own := decoding.first_lines(file, hints)):
        return []
    if told := label_files.named(hints, file.parent):
        return [] if told.samefile(file) else [told]
    near = sorted({*islice(file.parent.glob("[!.]*"), _FILES_SEEN)} - {file})
    near = [each for each in near if each.is_file() and not choosing.PAPERWORK.fullmatch(each.name)]
    named = [each for each in near if choosing.is_named_as_labels(each.name)]
    may_guess = len(near) <= _MOST_UNNAMED and not labels.often_repeat(own)
    ours = choosing.split_of(file.name)
    for group in (named, near * may_guess):
        splits = {f: choosing.split_of(f.name) for f in group}
        akin = [f for f in group if splits[f] == ours] or [
            f for f in group if None in (ours, splits[f])
        ]
        if lists := [each for each in akin if _is_a_list(each, len(own), hints)]:
            return lists
    return []


def _is_a_list(file: Path, count: int, hints: Hints) -> bool:
    """Returns whether a file may hold a label for each text. A list of classes names each once."""
    lines = decoding.first_lines(file, hints)
    repeat, fit = len(lines) >= _FEWEST_LABELS and labels.often_repeat(lines), len(lines) == count
    if choosing.is_named_as_labels(file.name):
        return fit or repeat or not _OF_CLASSES.fullmatch(file.name)
    are_words = all(len(line.split()) == 1 for line in lines) and not columns.holds_words(lines)
    return repeat and (fit or are_words)


def _write(file: Path, lists: list[Path], hints: Hints, folder: Path) -> Metadata:
    text, places, first = decoding.text_of(file, hints), array("q"), 1

    def texts() -> Iterator[str]:
        nonlocal first
        for number, line in text.lines():
            if number == 1 and simplified(line) in columns.TEXT_NAMES:
                first = 2  # below a header
            elif sample := line.strip():
                places.append(number - first)
                yield sample

    if not parsed.write_texts(folder, texts()):
        raise FeedbenchError(f"{file} has no line of text. Check the path.")
    marks, notes = labels.absent(len(places), hints), [*text.notes]
    for listed in lists:
        try:
            marks = label_files.read(listed, places[-1] + 1, hints, np.array(places))
        except FeedbenchError as error:
            raise FeedbenchError(f"{error} {_OTHER_WAYS}") from error
        if not (hints.label_key or choosing.is_named_as_labels(listed.name)):
            raise FeedbenchError(
                f"{listed} repeats a few lines, and has one for each line of {file.name}. Give "
                f"--label-key {listed.name} if they are its labels. {_OTHER_WAYS}"
            )
        notes.append(f"Labelled each line of {file.name} by the same line of {listed.name}.")
    parsed.save_labels(folder, marks)
    unlabelled = np.array(places)[marks.numbers == labels.MISSING].tolist()
    bad = [Bad(text.place(at + first), "it has no label") for at in unlabelled]
    return Metadata(bad=tuple(bad), notes=tuple(notes), details={"encoding": text.encoding})


def _matches_alone(file: SniffedFile) -> bool:
    """Returns whether a text that would be a corpus has a file of labels in --label-key."""
    is_plain = not (file.is_json or file.suffix in (".csv", ".tsv"))
    return is_plain and bool(label_files.named(file.hints, file.path.parent))


FORMAT = Format(
    read=read, precedence=Precedence.TEXT, matches_alone=_matches_alone, keys_name_splits=True
)
