"""A Common Voice release: TSVs with the columns path and sentence, and clips/ beside them."""

from pathlib import Path

from feedbench.data import clip_table, listing, table_kinds
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.source import ClipSource


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    file, notes = table_kinds.chosen(path, "common-voice", hints, "validated")
    beside = (name for name in listing.of(file.parent).folders if name.lower() == "clips")
    return clip_table.read(
        file,
        "common-voice",
        hints,
        origin=path,
        notes=notes,
        clips_in=file.parent / next(beside, ""),
        implied_suffix=".mp3",  # the first releases leave it out
    )
