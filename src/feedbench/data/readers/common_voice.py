"""Reads a Common Voice release: TSVs with the columns path and sentence, and clips/ beside them."""

from pathlib import Path

from feedbench.data import clip_lists
from feedbench.data.encoded import ClipSource
from feedbench.data.files import listing
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.registry import Format, Precedence


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    return clip_lists.read_manifest(
        path,
        "common-voice",
        hints,
        stems=["validated"],
        clips_in=_clips_in,
        implied_suffix=".mp3",  # the first releases leave it out
    )


def _clips_in(folder: Path) -> Path:
    beside = (name for name in listing.of(folder).folders if name.lower() == "clips")
    return folder / next(beside, "")


FORMAT = Format(
    read=read,
    precedence=Precedence.MANIFEST,
    matches_text=lambda file: file.table_kind == "common-voice",
)
