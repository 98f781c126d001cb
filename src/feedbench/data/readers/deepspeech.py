"""Reads a DeepSpeech manifest: a CSV of clips and transcripts."""

from pathlib import Path

from feedbench.data import clip_lists
from feedbench.data.encoded import ClipSource
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.registry import Format, Precedence

COLUMNS = ("wav_filename", "wav_filesize", "transcript")


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    return clip_lists.read_manifest(path, "deepspeech", hints)


FORMAT = Format(
    read=read,
    precedence=Precedence.MANIFEST,
    matches_text=lambda file: file.table_kind == "deepspeech",
)
