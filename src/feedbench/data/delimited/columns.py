"""Tells what a table's columns are called, and what the first rows show them to hold."""

import re
from collections.abc import Container, Iterable, Sequence
from statistics import mode

from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import labels, listing
from feedbench.data.found import Hints
from feedbench.errors import FeedbenchError

# Simplified, as `Table.names` are.
TEXT_NAMES = frozenset((
    *("text", "texts", "sentence", "review", "reviewtext", "tweet", "comment", "commenttext"),
    *("message", "content", "body", "phrase", "document", "utterance"),
))  # fmt: skip
LABEL_NAMES = frozenset((
    *("label", "labels", "class", "classindex", "target", "category", "sentiment", "polarity"),
    *("y", "digit", "intent", "topic"),
))  # fmt: skip
_OUTCOME_NAMES = frozenset(("outcome", "diagnosis", "species", "survived", "churn", "emotion"))
ID_NAMES = frozenset(("id", "idx", "index", "row", "rowid", "imageid", "unnamed0"))
_FEWEST_ROWS_OF_IDS, _FEWEST_IN_A_CELL = 20, 16
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_WORDS = re.compile(r"[^\W\d_]\S{0,40}\s+\S{0,40}[^\W\d_]|[\u0e00-\u0e7f\u3040-\u9fff]{4}")


def keyed(table: Table, key: str, flag: str) -> int:
    """Returns the column that the user named, or numbered from 1."""
    if key.isdecimal() and 1 <= int(key) <= table.width:
        return int(key) - 1
    if (name := simplified(key)) and not key.isdecimal() and name in table.names:
        return only(table, named(table, {name}), f"'{key}'", flag)
    if key.lower() in ("first", "last"):
        return 0 if key.lower() == "first" else table.width - 1
    names = [table.title_of(at) for at in range(table.width) if table.names[at]]
    raise FeedbenchError(
        f"{table.text.file} has no column '{key}'. Give {flag} a number from 1 to {table.width:,}"
        + (f", or a name: {listing.some(names)}." if names else ".")
    )


def only(table: Table, candidates: Sequence[int], what: str, flag: str) -> int:
    """Returns the one candidate, or raises an error that asks the user to choose."""
    if len(candidates) == 1:
        return candidates[0]
    titles = listing.some([table.title_of(at) for at in candidates])
    cause = f"it could be any of {titles}" if candidates else "none looks like it"
    raise FeedbenchError(
        f"Cannot tell which column of {table.text.file} holds {what}: {cause}. "
        f"Give {flag} its name, or its number from 1."
    )


def named(table: Table, names: Container[str]) -> list[int]:
    return [at for at, name in enumerate(table.names) if name in names]


def named_labels(table: Table) -> list[int]:
    return named(table, {"label"}) or named(table, LABEL_NAMES) or named(table, _OUTCOME_NAMES)


def named_indexes(table: Table) -> list[int]:
    unnamed = [0] if table.header and not table.header.cells[0] else []  # as pandas leaves it
    return unnamed + named(table, ID_NAMES)


def of_labels(table: Table, hints: Hints, others: Iterable[int], taken: int = -1) -> int | None:
    """Returns the column of labels that the user or the header names, or else one of `others`."""
    if hints.label_key:
        return None if labels.unwanted(hints) else keyed(table, hints.label_key, "--label-key")
    candidates = [at for at in named_labels(table) if at != taken] or [
        at for at in sorted(others) if at != taken and not _cannot_be_labels(table, at)
    ]
    return only(table, candidates, "the labels", "--label-key") if candidates else None


def _cannot_be_labels(table: Table, at: int) -> bool:
    cells = table.column(at)
    are_ids = at in named_indexes(table) or len(set(cells)) == len(cells) >= _FEWEST_ROWS_OF_IDS
    return not cells or are_ids or holds_files(cells, listing.IMAGE_SUFFIXES)


def packed(table: Table) -> tuple[int, int] | None:
    """Returns the column whose cells each hold as many numbers between spaces, and how many."""
    for at in range(table.width):
        cells = [cell.split() for cell in table.column(at)[:20]]
        count = mode(map(len, cells)) if cells else 0
        alike = [cell for cell in cells if len(cell) == count >= _FEWEST_IN_A_CELL]
        if 2 * len(alike) > len(cells) and all(map(is_number, alike[-1])):
            return at, count
    return None


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def holds_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(map(is_number, cells)) >= len(cells) > 0


def holds_words(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_WORDS.search(cell[:200])) for cell in cells) >= len(cells) > 0


def holds_files(cells: Sequence[str], suffixes: tuple[str, ...]) -> bool:
    return 2 * sum(cell.lower().endswith(suffixes) for cell in cells) > len(cells)
