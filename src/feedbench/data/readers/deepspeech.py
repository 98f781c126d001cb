"""Reads a DeepSpeech manifest: a CSV of clips and transcripts."""

from pathlib import Path

from feedbench.data import clip_lists
from feedbench.data.delimited import table_kinds
from feedbench.data.encoded import ClipSource
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.registry import Format, Precedence, SniffedFile

COLUMNS = ("wav_filename", "wav_filesize", "transcript")


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    return clip_lists.read_manifest(path, "deepspeech", hints)


def _matches_text(file: SniffedFile) -> bool:
    """Goes by the header alone, since the columns that keys name may hold classes."""
    keyless = Hints(encoding=file.hints.encoding)
    return file.table_kind == "deepspeech" == table_kinds.kind_of(file.path, keyless)


FORMAT = Format(read=read, precedence=Precedence.MANIFEST, matches_text=_matches_text)
