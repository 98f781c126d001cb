"""Reads a path in whichever format it is. A new format is a module with a line in READERS."""

import os
import stat
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from feedbench.data.files import listing
from feedbench.data.folders import image_folder
from feedbench.data.found import NO_HINTS, Hints, nothing_readable
from feedbench.data.recognition import by_folder, doubtful_labels, sniffing
from feedbench.data.recognition.evidence import Choice
from feedbench.data.source import Corpus, Source
from feedbench.data.splits import numbering, training_split
from feedbench.errors import FeedbenchError, unknown_name

# Each module has `read(path, hints)`, and is imported only when its format is met.
READERS = {
    "class-folders": "folders.image_folder",
    "image-folder": "folders.image_folder",
    "idx": "arrays.idx",
    "pixel-csv": "delimited.pixel_csv",
    "npy": "arrays.npy",
    "hdf5": "arrays.hdf5",
    "tfrecord": "records.tfrecord",
    "webdataset": "records.webdataset",
    "class-files": "text.class_files",
    "text-table": "text.text_table",
    "corpus": "text.corpus",
    "torch-rnn": "arrays.torch_rnn",
    "deepspeech": "clips.manifest",
    "common-voice": "clips.common_voice",
    "librispeech": "clips.librispeech",
}


Data = Source | Corpus


def read(path: str | os.PathLike[str], hints: Hints = NO_HINTS) -> Data:
    """The samples at `path`, a file or a folder. `hints` settles what the files leave open."""
    return with_training(path, hints)[0]


def with_training(path: str | os.PathLike[str], hints: Hints) -> tuple[Data, Data | None]:
    """Also the training split, if the samples are another split and took their numbers from it."""
    if hints.format is not None and hints.format not in READERS:
        raise unknown_name("format", str(hints.format), READERS)
    given = existing(path)
    if hints.format is not None:
        choice = Choice(hints.format, given)
    elif given.is_dir():
        choice = by_folder.of_folder(listing.of(given), hints)
    else:
        choice = Choice(sniffing.format_of(given, hints), given)
    source = _as_chosen(choice, hints)
    if not hints.label_key:
        doubtful_labels.require_none(source, choice.path)
    if training := _training(source, choice.path, hints):
        source = numbering.like(training, source, choice.path, hints)
    found = replace(source.found, notes=(*choice.notes, *source.found.notes))
    return replace(source, origin=str(given), found=found), training


def _as_chosen(choice: Choice, hints: Hints) -> Data:
    source: Data
    if choice.images is not None:
        source = image_folder.read_listed(choice.images, hints)
    else:
        source = import_module(f"feedbench.data.{READERS[choice.format]}").read(choice.path, hints)
    if not len(source):
        raise nothing_readable(source.origin, source.found.bad)
    return replace(source, found=replace(source.found, format=source.found.format or choice.format))


def _training(source: Data, path: Path, hints: Hints) -> Data | None:
    format = source.found.format
    if not numbering.is_its_own(source) or not (split := training_split.of(path, format, hints)):
        return None
    try:
        return _as_chosen(Choice(format, split.path), split.hints)
    except FeedbenchError as error:
        raise FeedbenchError(
            f"{path} is numbered as its training split is, which cannot be read. {error} "
            "If they do not belong together, keep them in different folders."
        ) from error


def existing(path: str | os.PathLike[str]) -> Path:
    if not os.fspath(path):
        raise FeedbenchError("The data's path is empty. Name a file or a folder.")
    given = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's would fail on "~typo"
    try:
        mode = given.stat().st_mode
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or error
        raise FeedbenchError(
            f"Cannot open the data at {given}: {cause}. Check the path."
        ) from error
    if not (stat.S_ISREG(mode) or stat.S_ISDIR(mode)):
        raise FeedbenchError(
            f"{given} is a pipe or a device, and the data is read many times. Save it to a file."
        )
    return given
