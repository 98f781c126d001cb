"""Tells which column of a table names files, and which of the others could label them."""

import re
from collections.abc import Iterable

from feedbench.data.delimited import columns, roles
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import labels, masks
from feedbench.data.files.finder import SUFFIXES, stem
from feedbench.data.found import Hints

# Both are searched for in a column's simplified name.
FILES = re.compile("image|img|file|fname|path|photo|clip|audio|wav")
_REGIONS = re.compile("box|[xy](min|max)|^(roi)?x1?$|encodedpixels|^rle|predictionstring")
_COLUMNS_SEEN = 20


def of_files(table: Table, paths: Iterable[str], hints: Hints) -> tuple[Table, list[int]]:
    """Returns the table with its header, and the columns likeliest to name some of `paths`."""
    first = (table.header or table.sample[0]).cells if table.header or table.sample else []
    places = [*range(min(table.width, len(first), _COLUMNS_SEEN))]
    places = [at for at in places if not masks.plain_words(first[at]) & {"mask", "masks"} or not at]
    if hints.sample_key:
        places = [columns.keyed(table, hints.sample_key, "--sample-key")]
    present: set[str] = set()
    if not (best := [at for at in places if _holds_files(table, at)]):
        places = places if hints.sample_key else [at for at in places if _rank(table, at)]
        stems = {at: {*map(stem, table.column(at))} for at in places}
        count = 0
        for path in paths if (wanted := set[str]().union(*stems.values())) else ():
            present |= {stem(path)} & wanted
            count += 1
        best = [a for a, s in stems.items() if 2 * len(s & present) >= max(3, min(len(s), count))]
    best = [at for at in best if _rank(table, at) == max(_rank(table, each) for each in best)]
    if best and not table.header:
        name = first[best[0]]
        if not (name.lower().endswith(SUFFIXES) or stem(name) in present or re.search(r"\d", name)):
            return table.headed(), best
    return table, best


def _holds_files(table: Table, at: int) -> bool:
    cells = table.column(at)
    return columns.holds_files(cells[1:] or cells, SUFFIXES)


def _rank(table: Table, at: int) -> int:
    """Returns how likely a column is to name files, or 0 if it cannot."""
    name, cells = simplified((table.header or table.sample[0]).cells[at]), table.column(at)
    if FILES.search(name):
        return 3
    if not columns.holds_numbers(cells):
        may_be_ids = not (labels.often_repeat(cells) or columns.holds_words(cells))
        return 2 * (may_be_ids or name.endswith("id"))
    # Labels and the numbers of rows also match files that are named by number.
    return (name.endswith("id") or (not at and name.isdecimal())) and not labels.often_repeat(cells)


def of_labels(table: Table, files: int, hints: Hints, are_clips: bool) -> list[int]:
    """Returns the columns that could hold labels. Captions, boxes and sizes are none."""
    if hints.label_key:
        wanted = not labels.unwanted(hints)
        return [columns.keyed(table, hints.label_key, "--label-key")] if wanted else []
    rest = {at: name for at, name in enumerate(table.names) if at != files and table.column(at)}
    rest = {at: name for at, name in rest.items() if not _holds_files(table, at)}
    named = roles.named_labels({at: name for at, name in rest.items() if name != "y"}, are_clips)
    if any(map(_REGIONS.search, rest.values())):  # where a label may be of one box among several
        return named if len({*table.column(files)}) == len(table.column(files)) else []
    if {"width", "height"} <= {*table.names}:  # it describes the files, perhaps with remarks
        rest = {at: name for at, name in rest.items() if labels.often_repeat(table.column(at))}
    free = (at for at in rest if at not in columns.named_indexes(table))
    return named or [a for a in free if roles.may_hold_labels(rest[a], table.column(a), are_clips)]
