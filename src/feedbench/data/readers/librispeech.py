"""Reads LibriSpeech's folders: clips, and a *.trans.txt with a line "NAME WORDS" for each."""

import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from feedbench.data.clip_lists import ClipList
from feedbench.data.encoded import ClipSource
from feedbench.data.files import choosing, listing
from feedbench.data.found import NO_HINTS, Bad, Hints, Metadata
from feedbench.data.registry import Format, Precedence
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError
from feedbench.units import plural

_SUFFIX = ".trans.txt"
_SPLITS = ("train", "dev", "test")
_SPLIT = re.compile(rf"({'|'.join(_SPLITS)})([-_ ].*)?", re.IGNORECASE)


def read(path: Path, hints: Hints = NO_HINTS) -> ClipSource:
    """Reads a folder at any depth, or one file of transcripts."""
    clips, bad, notes = ClipList(), list[Bad](), list[str]()
    absent, twins, encodings = list[str](), list[str](), set[str]()
    is_folder = path.is_dir()
    folders = _walk(path, set(), notes) if is_folder else [(path.parent, _entries(path.parent)[1])]
    for folder, names in folders:
        listings = filter(_holds_transcripts, names) if is_folder else [path.name]
        texts = [decoding.text_of(folder / name, hints) for name in listings]
        encodings.update(text.encoding for text in texts)
        notes += (note for text in texts for note in text.notes)
        transcripts, files = _transcripts(texts), _clips(names, twins)
        prefix = f"{folder.absolute()}/"
        for utterance, name in sorted(files.items()):
            if len(given := transcripts.get(utterance, set())) == 1:
                clips.add(prefix, name, *given)
            elif is_folder or utterance in transcripts:
                cause = "it has transcripts that differ" if given else "it has no transcript"
                bad.append(Bad(prefix + name, cause))
        absent += (utterance for utterance in transcripts if utterance not in files)
    if not clips:
        cause = f" {bad[0].where}: {bad[0].cause}." if bad else ""
        raise FeedbenchError(
            f"{path} has no clip with a transcript.{cause} Give --data a folder in which each "
            f"clip has a line in a *{_SUFFIX} beside it."
        )
    if absent:
        count = plural(len(absent), "listed utterance")
        notes.append(f"No clip was found for {count}: {listing.some(absent)}.")
    if twins:
        notes.append(f"Passed over copies in a second format: {listing.some(twins)}.")
    details = {"encoding": ", ".join(sorted(encodings)), "absent": len(absent)}
    return clips.source(path, Metadata("librispeech", (), tuple(bad), tuple(notes), details))


def _transcripts(texts: Iterable[decoding.TextFile]) -> dict[str, set[str]]:
    """Returns the different transcripts that the texts give for each utterance."""
    transcripts: dict[str, set[str]] = {}
    for text in texts:
        for _, line in text.lines():
            if words := unicodedata.normalize("NFC", line).split():
                given = transcripts.setdefault(words[0], set())
                given.update(filter(None, [" ".join(words[1:])]))
    return transcripts


def _clips(names: list[str], twins: list[str]) -> dict[str, str]:
    """Returns each utterance's file. Its copies in other formats join `twins`."""
    clips: dict[str, str] = {}
    audio = (name for name in names if name.lower().endswith(listing.AUDIO_SUFFIXES))
    # DeepSpeech's importer leaves a WAV beside each FLAC.
    for name in sorted(audio, key=lambda name: not name.lower().endswith(".flac")):
        utterance = unicodedata.normalize("NFC", name.rpartition(".")[0])
        if clips.setdefault(utterance, name) != name:
            twins.append(name)
    return clips


def _holds_transcripts(name: str) -> bool:
    return choosing.unpacked_name(Path(name)).lower().endswith(_SUFFIX)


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
    listed = listing.of(folder)
    return listed.folders, sorted([*listed.clips, *listed.others])


FORMAT = Format(
    read=read,
    precedence=Precedence.MANIFEST,
    matches_text=lambda file: file.path.name.lower().endswith(_SUFFIX),
    nested_name=f"{re.escape(_SUFFIX)}$",
)
