"""Reads a DeepSpeech manifest: a CSV of clips and transcripts."""

from pathlib import Path

from feedbench.data import clip_lists
from feedbench.data.delimited import roles
from feedbench.data.encoded import ClipSource
from feedbench.data.files import labels
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.registry import Format, Precedence, SniffedFile

COLUMNS = ("wav_filename", "wav_filesize", "transcript")


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    return clip_lists.read_manifest(path, "deepspeech", hints)


def _matches_text(file: SniffedFile) -> bool:
    """Returns False for a table of clips whose --label-key asks for classes, or for no labels."""
    key, has_keys = file.hints.label_key or "", file.hints.sample_key and file.hints.label_key
    wants_classes = has_keys and (roles.is_named_as_labels(key) or labels.unwanted(file.hints))
    return file.table_kind == "deepspeech" and not wants_classes


FORMAT = Format(read=read, precedence=Precedence.MANIFEST, matches_text=_matches_text)
