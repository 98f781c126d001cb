"""A DeepSpeech manifest: a CSV of clips and transcripts."""

from pathlib import Path

from feedbench.data.clips import clip_table
from feedbench.data.delimited import table_kinds
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.source import ClipSource

COLUMNS = ("wav_filename", "wav_filesize", "transcript")


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    file, notes = table_kinds.chosen(path, "deepspeech", hints)
    return clip_table.read(file, "deepspeech", hints, origin=path, notes=notes)
