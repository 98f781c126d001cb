"""Tells what a table holds from its first rows."""

from pathlib import Path

from feedbench.data.delimited import columns, layout
from feedbench.data.delimited.tables import Table, simplified
from feedbench.data.files import choosing, labels, listing
from feedbench.data.found import Hints
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError

# The names of a manifest's columns of clips and of transcripts.
MANIFESTS = {"deepspeech": ("wav_filename", "transcript"), "common-voice": ("path", "sentence")}
FEWEST_PIXELS, _MANY_PIXELS = 3, 16


def kind_of(file: Path, hints: Hints) -> str | None:
    """Returns the name of a table's format, "wide" for one past the limits, or else None."""
    try:
        table = table_in(file, hints, start_only=True)
    except layout.TooWide:
        return "wide"
    except decoding.LongLine:
        return "wide" if _is_named_as_a_table(file) else None
    except FeedbenchError:
        return None
    return _kind_of(table, hints) if table else None


def choose_file(path: Path, kind: str, hints: Hints, *stems: str) -> tuple[Path, list[str]]:
    """Returns `path`, or the table of this kind in that folder, with notes on the choice."""

    def fits(file: Path) -> bool:
        found = kind_of(file, hints)
        # A damaged training set must get its reader's verdict, not give way to the test set.
        is_training = choosing.split_of(file.name) == "train" and _is_named_as_a_table(file)
        return found == kind or (found in (None, "wide") and is_training)

    tests = [fits, _is_named_as_a_table] if hints.format == kind else [fits]
    return choosing.one_file(path, f"{kind} file", tests, stems)


def read_table(file: Path, hints: Hints) -> Table:
    if (table := table_in(file, hints)) is None:
        raise FeedbenchError(
            f"{file} is not a table: no line has cells between commas, semicolons or tabs. "
            "Check --data and --format."
        )
    return table


def table_in(file: Path, hints: Hints, *, start_only: bool = False) -> Table | None:
    """Returns a file's table, or None. It has a header if names in it leave no doubt of one."""
    keys = {simplified(key) for key in (hints.sample_key, hints.label_key) if key}
    hinted = {key for key in keys - {"first", "last", "none", ""} if not key.isdecimal()}

    def is_header(names: set[str]) -> bool:
        return (
            any({*map(simplified, pair)} <= names for pair in MANIFESTS.values())
            or bool(names & columns.TEXT_NAMES and names & columns.LABEL_NAMES)
            or (len(hinted) == 2 and hinted <= names)
        )

    table = layout.table_in(decoding.text_of(file, hints, start_only=start_only), is_header)
    if table and not table.header and hinted & set(map(simplified, table.sample[0].cells)):
        return table.headed()
    return table


def _kind_of(table: Table, hints: Hints) -> str | None:
    for kind, pair in MANIFESTS.items():
        paths, transcripts = (columns.named(table, {simplified(name)}) for name in pair)
        if paths and transcripts:
            captions = columns.holds_files(table.column(paths[0]), listing.IMAGE_SUFFIXES)
            return None if captions else kind
    body = table if table.header or len(table.sample) == 1 else table.headed()
    whole = sum(
        len(row.cells) >= table.width and not any(row.cells[table.width :]) for row in table.sample
    )
    is_table = bool(table.header) or _is_named_as_a_table(table.text.file)
    if not is_table and (whole < 0.9 * len(table.sample) or table.above > whole or whole < 3):
        return None
    filled = list(filter(None, map(body.column, range(table.width))))
    others = [cells for cells in filled if not columns.holds_numbers(cells[:20])]
    numeric = len(filled) - len(others)
    if numeric >= _MANY_PIXELS and len(others) <= 2:
        return "pixel-csv"
    if any(columns.holds_files(cells, listing.AUDIO_SUFFIXES) for cells in others):
        return "deepspeech" if hints.sample_key and hints.label_key else None
    if any(columns.holds_files(cells, listing.IMAGE_SUFFIXES) for cells in others):
        return None
    first_names = set(map(simplified, (table.header or table.sample[0]).cells))
    if not first_names & columns.TEXT_NAMES and columns.packed(body):
        return "pixel-csv"
    has_text = first_names & columns.TEXT_NAMES or any(map(columns.holds_words, others))
    # Prose can have a comma on every line, but not the same few words on one side of it.
    if has_text and (is_table or numeric or any(map(labels.often_repeat, filled))):
        return "text-table"
    return "pixel-csv" if numeric >= FEWEST_PIXELS and len(others) <= 1 else None


def _is_named_as_a_table(file: Path) -> bool:
    return choosing.unpacked_name(file).lower().endswith((".csv", ".tsv"))
