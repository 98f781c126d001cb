"""A Common Voice release: TSVs with the columns path and sentence, and clips/ beside them."""

from pathlib import Path

from feedbench.data.clips import clip_table
from feedbench.data.delimited import table_kinds
from feedbench.data.files import listing
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.source import ClipSource


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    file, notes = table_kinds.chosen(path, "common-voice", hints, "validated")
    return clip_table.read(
        file,
        "common-voice",
        hints,
        origin=path,
        notes=notes,
        clips_in=_clips_in,
        implied_suffix=".mp3",  # the first releases leave it out
    )


def _clips_in(folder: Path) -> Path:
    beside = (name for name in listing.of(folder).folders if name.lower() == "clips")
    return folder / next(beside, "")
