"""Decides which format a folder is in, and which of its contents are strays."""

from itertools import islice
from pathlib import Path
from typing import NamedTuple

from feedbench.data import evidence, listing, sniffing
from feedbench.data.evidence import Evidence
from feedbench.data.found import Hints
from feedbench.data.listing import FEW_IMAGES, Listing, some
from feedbench.errors import FeedbenchError

_MANIFESTS = ("deepspeech", "common-voice", "librispeech")
_CONTAINERS = ("torch-rnn", "idx", "tfrecord", "webdataset", "hdf5", "npy", "pixel-csv")
_TEXTS = ("text-table", "corpus")
_SIDECAR_BYTES = 4096
_MOST_CLASS_FILES, _MOST_FOLDERS, _DEEPEST = 100, 12, 3


class Choice(NamedTuple):
    format: str
    path: Path
    notes: tuple[str, ...] = ()
    images: Listing | None = None  # of a folder of images, so that it is listed only once


class _Nothing(FeedbenchError):
    """No data is here, though some may be in a folder beside this one."""


def of_folder(folder: Listing, hints: Hints, depth: int = 0) -> Choice:
    seen = evidence.of(folder, hints)
    below = listing.peek(*(folder.path / name for name in folder.folders))
    choice = _at_top(folder, seen, len(folder.images) + below["images"], below["transcripts"])
    if choice is None and not seen.errors:
        if folder.clips or below["clips"]:
            choice = None if folder.clips else _in_a_folder(folder, hints, depth)
            if choice is None or choice.format not in _MANIFESTS:
                raise _Nothing(
                    f"{folder.path} holds audio, but no manifest with its transcripts. Name a "
                    "DeepSpeech CSV (wav_filename,wav_filesize,transcript), a Common Voice TSV "
                    "or a LibriSpeech folder."
                )
        elif _text_bytes(folder, seen) <= _SIDECAR_BYTES:
            choice = _in_a_folder(folder, hints, depth)
        choice = choice or _text(folder, seen)
    if choice is None:
        raise seen.errors[0] if seen.errors else _nothing_in(folder, seen)
    if seen.unpacked and choice.images is None:
        note = f"Passed over {some(seen.unpacked)}, whose contents are already unpacked."
        return choice._replace(notes=(*choice.notes, note))
    return choice


def _at_top(folder: Listing, seen: Evidence, images: int, transcripts: int) -> Choice | None:
    formats = seen.among(*_MANIFESTS) or seen.among(*_CONTAINERS)
    if transcripts and not seen.among(*_MANIFESTS):
        return Choice("librispeech", folder.path)
    if len(formats) > 1 or (formats and formats[0] in _CONTAINERS and images > FEW_IMAGES):
        raise _several(folder, seen, formats, images > FEW_IMAGES)
    if formats:
        notes = []
        if formats == ["torch-rnn"] and (texts := seen.files("corpus")):
            notes.append(f"Took torch-rnn's files, not {some(texts)}; name that to read the text.")
        return Choice(formats[0], folder.path, tuple(notes))
    text_bytes = _text_bytes(folder, seen)
    if not images or (images == 1 and text_bytes) or (folder.clips and images <= FEW_IMAGES):
        return None
    if images <= FEW_IMAGES and text_bytes > _SIDECAR_BYTES:
        raise _several(folder, seen, seen.among(*_TEXTS), with_images=True)
    return Choice("class-folders", folder.path, images=folder)


def _text(folder: Listing, seen: Evidence) -> Choice | None:
    texts = seen.files("corpus")
    if "text-table" in seen.kinds:
        return Choice("text-table", folder.path)
    if not texts:
        return None
    if len(texts) == 1:
        return Choice("corpus", folder.path / texts[0])
    if any(listing.is_split(Path(name).stem) for name in texts):
        return Choice("corpus", folder.path)
    if (count := seen.suffixes.total()) > _MOST_CLASS_FILES:
        raise FeedbenchError(
            f"{folder.path} holds {count:,} text files. Give --format class-files if each is a "
            "class with a sample on each line; otherwise gather them in a CSV of text and label."
        )
    note = "Took each file as a class. For one run of text, name a file or give --format corpus."
    return Choice("class-files", folder.path, (note,))


def _in_a_folder(folder: Listing, hints: Hints, depth: int) -> Choice | None:
    """The data in the one folder that has any, or in the one for training."""
    names = [name for name in folder.folders if listing.is_training(name)] or folder.folders
    choices, reasons = {}, []
    for name in names[:_MOST_FOLDERS] if depth < _DEEPEST else []:
        if not folder.path.resolve().is_relative_to((folder.path / name).resolve()):
            try:
                choices[name] = of_folder(listing.of(folder.path / name), hints, depth + 1)
            except _Nothing as reason:
                reasons.append(reason)
    if len(choices) > 1 or (choices and len(names) > _MOST_FOLDERS):
        held = some([f"{name}/ ({choice.format})" for name, choice in choices.items()])
        raise FeedbenchError(f"{folder.path} holds data in several folders: {held}. Name one.")
    for name, choice in choices.items():
        beside = [f"{other}/" for other in folder.folders if other != name]
        note = f"Read {name}/" + (f", and passed over {some(beside)}." if beside else ".")
        return choice._replace(notes=(note, *choice.notes))
    if len(reasons) == 1 and not folder.others:
        raise reasons[0]
    return None


def _text_bytes(folder: Listing, seen: Evidence) -> int:
    return sum((folder.path / name).stat().st_size for name in seen.files(*_TEXTS))


def _several(
    folder: Listing, seen: Evidence, kinds: list[str], with_images: bool
) -> FeedbenchError:
    held = [f"{kind} ({some(seen.kinds[kind])})" for kind in kinds]
    if with_images:
        held.append("image-folder (images)" if folder.images else "class-folders (images)")
    return FeedbenchError(
        f"{folder.path} holds data in several formats: {', '.join(held)}. "
        "Choose one with --format, or name its file."
    )


def _nothing_in(folder: Listing, seen: Evidence) -> _Nothing:
    if "trace" in seen.kinds:
        return _Nothing(
            f"{folder.path} holds profiler traces, not training data. "
            "Read them with `feedbench trace`."
        )
    for kind in seen.among("damaged", "zip", "archive", "pickle", "table", "image", "json"):
        if kind == "image":
            return _Nothing(
                f"The images in {folder.path} have no suffix that marks them as images, "
                f"as {seen.kinds[kind][0]} shows. Give them one, such as .jpg."
            )
        return _Nothing(*sniffing.refusal(folder.path / seen.kinds[kind][0], kind).args)
    held = [*(f"{name}/" for name in folder.folders), *islice(folder.others, 3)]
    if not held:
        return _Nothing(f"{folder.path} is empty, but for any hidden files. Check the path.")
    shown = some(held, len(folder.folders) + len(folder.others))
    return _Nothing(f"{folder.path} holds nothing in a known format: {shown}. {sniffing.KNOWN}")
