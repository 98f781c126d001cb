"""Reads LibriSpeech's folders: clips, and a *.trans.txt with a line "NAME WORDS" for each."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.data.clip_lists import ClipList
from feedbench.data.files import choosing, listing
from feedbench.data.found import NO_HINTS, Bad, Hints, Metadata
from feedbench.data.registry import Format, Rank
from feedbench.data.source import ClipSource
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError
from feedbench.units import plural

_SPLITS = ("train", "dev", "test")
_SPLIT = re.compile(rf"({'|'.join(_SPLITS)})([-_ ].*)?", re.IGNORECASE)


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    """Reads a folder at any depth, or one file of transcripts."""
    utterances = _Utterances(hints)
    if path.is_dir():
        for folder, names in _walk(path, set(), utterances.notes):
            utterances.add(
                folder, names, [n for n in names if _holds_transcripts(n)], all_clips=True
            )
    else:
        utterances.add(path.parent, _entries(path.parent)[1], [path.name], all_clips=False)
    if not utterances.clips:
        cause = f" {utterances.bad[0].where}: {utterances.bad[0].cause}." if utterances.bad else ""
        raise FeedbenchError(
            f"{path} has no clip with a transcript.{cause} Give --data a folder in which each "
            f"clip has a line in a *{listing.TRANSCRIPTS_SUFFIX} beside it."
        )
    return utterances.clips.source(path, utterances.metadata())


@dataclass
class _Utterances:
    hints: Hints
    clips: ClipList = field(default_factory=ClipList)
    bad: list[Bad] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    encodings: set[str] = field(default_factory=set)
    absent: list[str] = field(default_factory=list)
    twins: list[str] = field(default_factory=list)

    def add(self, folder: Path, names: list[str], listings: list[str], *, all_clips: bool) -> None:
        transcripts = self._transcripts([folder / name for name in listings])
        clips: dict[str, str] = {}
        audio = (name for name in names if name.lower().endswith(listing.AUDIO_SUFFIXES))
        # DeepSpeech's importer leaves a WAV beside each FLAC.
        for name in sorted(audio, key=lambda name: not name.lower().endswith(".flac")):
            utterance = unicodedata.normalize("NFC", name.rpartition(".")[0])
            if clips.setdefault(utterance, name) != name:
                self.twins.append(name)
        prefix = f"{folder.absolute()}/"
        for utterance, name in sorted(clips.items()):
            given = transcripts.get(utterance, set())
            if len(given) == 1:
                self.clips.add(prefix, name, *given)
            elif all_clips or utterance in transcripts:
                cause = "it has transcripts that differ" if given else "it has no transcript"
                self.bad.append(Bad(prefix + name, cause))
        self.absent += (utterance for utterance in transcripts if utterance not in clips)

    def metadata(self) -> Metadata:
        notes = self.notes.copy()
        if self.absent:
            count, names = plural(len(self.absent), "listed utterance"), listing.some(self.absent)
            notes.append(f"No clip was found for {count}: {names}.")
        if self.twins:
            notes.append(f"Passed over copies in a second format: {listing.some(self.twins)}.")
        details = {"encoding": ", ".join(sorted(self.encodings)), "absent": len(self.absent)}
        return Metadata("librispeech", bad=tuple(self.bad), notes=tuple(notes), details=details)

    def _transcripts(self, files: list[Path]) -> dict[str, set[str]]:
        transcripts: dict[str, set[str]] = {}
        for text in (decoding.text_of(file, self.hints) for file in files):
            self.encodings.add(text.encoding)
            self.notes += text.notes
            for _, line in text.lines():
                if words := unicodedata.normalize("NFC", line).split():
                    given = transcripts.setdefault(words[0], set())
                    given.update(filter(None, [" ".join(words[1:])]))
        return transcripts


def _holds_transcripts(name: str) -> bool:
    return choosing.unpacked_name(Path(name)).lower().endswith(listing.TRANSCRIPTS_SUFFIX)


def _walk(folder: Path, seen: set[Path], notes: list[str]) -> Iterator[tuple[Path, list[str]]]:
    """Yields each folder once, with its files. Of several splits it enters one."""
    if (real := folder.resolve()) in seen:
        return
    seen.add(real)
    folders, files = _entries(folder)
    yield folder, files
    splits = [
        (_SPLITS.index(m[1].lower()), name) for name in folders if (m := _SPLIT.fullmatch(name))
    ]
    if splits and len(folders) > 1:
        _, split = min(splits)
        others = listing.some([f"{name}/" for name in folders if name != split])
        notes.append(f"Read {split}/, and passed over {others}; --data names another.")
        folders = [split]
    for name in folders:
        if not real.is_relative_to((folder / name).resolve()):  # a link back up would widen it
            yield from _walk(folder / name, seen, notes)


def _entries(folder: Path) -> tuple[list[str], list[str]]:
    """Returns the names of a folder's folders and of its files, in order."""
    folders = listing.of(folder).folders
    names = {name for name in os.listdir(folder) if not name.startswith(".")}  # noqa: PTH208
    return folders, sorted(names.difference(folders))


FORMAT = Format(
    read=read,
    rank=Rank.MANIFEST,
    matches_text=lambda file: file.path.name.lower().endswith(listing.TRANSCRIPTS_SUFFIX),
)
