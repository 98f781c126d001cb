"""Tells which columns hold labels, transcripts or splits, in a table of any format."""

import re
from collections import Counter
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from feedbench.data.delimited import columns
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import choosing, labels, listing

Column = TypeVar("Column")  # a number in a CSV, and a name in other formats

# Each is searched for in a column's simplified name.
_LABELS = re.compile("label|class(?!ifie)|category|^cls$")
_TRANSCRIPTS = re.compile("^(text|sentence|words|utterance|transcript|transcription)$")
_CAPTIONS = re.compile("caption|comment|prompt|description|text$|^sentence")
_OF_A_FILE = re.compile(
    "width|height|size|channels|frames|depth|mode$|format|orientation|ratio$|duration|samplerate"
    "|split|fold$"
)
_SPLITS = re.compile("split$|^(usage|partition|phase|(data|sub)?set)$")
_FLAG = re.compile("^is(train|val|test)")  # as in fastai's is_valid
_FEWEST_IDS, _CAPTION_WORDS, _LONGEST_SPLIT = 10, 5, 20


def is_named_as_labels(name: str) -> bool:
    leaf = simplified(name.rpartition(".")[2])  # meta.label is, but box.y is not
    return simplified(name) in columns.LABEL_NAMES or bool(_LABELS.search(leaf))


def named_labels(
    names: Mapping[Column, str], are_clips: bool, declared: Sequence[Column] = ()
) -> list[Column]:
    """Returns the columns that are best named as labels, and as the transcripts of clips."""

    def where(test: Callable[[str], object]) -> list[Column]:
        return [column for column, name in names.items() if test(simplified(name))]

    named = [column for column, name in names.items() if is_named_as_labels(name)]
    found = where("label".__eq__) or [*declared] or named
    spoken = where(_TRANSCRIPTS.search) or where(re.compile("transcri").search)
    return found + [column for column in spoken if are_clips and column not in found]


def may_hold_labels(name: str, cells: Sequence[str], are_clips: bool) -> bool:
    """Returns False for a column of sizes, captions, ids or splits, given its first cells."""
    if _OF_A_FILE.search(name := simplified(name)) or _CAPTIONS.search(name):
        return False
    if are_clips and columns.holds_words(cells):
        return True
    are_captions = 2 * sum(len(cell.split()) >= _CAPTION_WORDS for cell in cells) > len(cells)
    are_ids = name in columns.ID_NAMES or len({*cells}) == len(cells) >= _FEWEST_IDS
    return not (are_captions or are_ids or _FLAG.match(name) or holds_splits(cells))


def holds_transcripts(name: str, cells: Sequence[str]) -> bool:
    """Returns whether a column that labels clips holds what they say, and not their classes."""
    if is_named_as_labels(name):
        return False
    is_named_so = _TRANSCRIPTS.search(simplified(name)) or "transcri" in name.lower()
    return bool(is_named_so) or (columns.holds_words(cells) and not labels.often_repeat(cells))


def are_alike(rows: Iterable[tuple[Hashable, ...]]) -> bool:
    """Returns whether columns sort the rows into the same classes, as numbers and names may."""
    distinct = {*rows}
    return all(len({*cells}) == len(distinct) for cells in zip(*distinct, strict=True))


def is_named_as_splits(name: str) -> bool:
    return bool(_SPLITS.search(name := simplified(name)) or _FLAG.match(name))


def holds_splits(cells: Sequence[str]) -> bool:
    spaced = {" ".join(choosing.words(cell[:_LONGEST_SPLIT])) for cell in cells}  # as in PublicTest
    return 2 * sum(map(listing.is_split, spaced)) > len(spaced)


def training_values(name: str, cells: Iterable[str]) -> set[str]:
    """Returns the values that mark a column's training rows, or none if it holds no row out."""
    counts = Counter(filter(None, cells))
    if not (flag := _FLAG.match(simplified(name))):
        kept = {*choosing.preferred([*counts], labels.normalised)}
        is_held_out = any(map(choosing.split_of, counts.keys() - kept))
        return kept if is_held_out else set()
    true = {value for value in counts if value.lower() in ("true", "yes", "1", "1.0")}
    kept = true if flag[1] == "train" else counts.keys() - true
    # Where most rows are "valid", the word means that they are sound.
    is_a_check = flag[1] == "val" and 2 * sum(counts[value] for value in true) >= counts.total()
    return set() if is_a_check or len(kept) == len(counts) else kept


def of_splits(table: Table, taken: Container[int | None]) -> int | None:
    """Returns the column that says which split each row of a CSV is in, if there is one."""
    free = [at for at in range(table.width) if at not in taken]
    named = [at for at in free if is_named_as_splits(table.names[at])]
    return next(iter([at for at in free if holds_splits(table.column(at))] or named), None)


def split_in(cell: str) -> str:
    """Returns the first folder in a path that is named as a split, or else the whole cell."""
    return next(filter(listing.is_split, cell.replace("\\", "/").split("/")[:-1]), cell)


def training_rows(
    table: Table, at: int | None, notes: list[str]
) -> Iterator[tuple[int, list[str]]]:
    """Yields the rows that a column gives to training, or all if it holds none out."""
    cells = (split_in(row[at or 0]) for _, row in replace(table).rows())
    if at is None or not (kept := training_values(table.names[at], cells)):
        yield from table.rows()
        return
    notes.append(f"Read only the rows that column {table.title_of(at)} gives to training.")
    for line, row in table.rows():
        if split_in(row[at]) in kept:
            yield line, row
        elif not row[at]:
            table.reject(line, "it names no split")
