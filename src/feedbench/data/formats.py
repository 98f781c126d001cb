"""Reads a path in whichever format it is. Each format has a module in `readers`."""

import os
import stat
from dataclasses import replace
from pathlib import Path

from feedbench import names
from feedbench.data import numbering, registry
from feedbench.data.files import listing, training_split
from feedbench.data.found import NO_HINTS, Hints, nothing_readable
from feedbench.data.readers import image_folder
from feedbench.data.recognition import by_folder, doubtful_labels, refusals, sniffing
from feedbench.data.recognition.contents import FormatChoice
from feedbench.data.source import Data
from feedbench.errors import FeedbenchError, unknown_name


def read(path: str | os.PathLike[str], hints: Hints = NO_HINTS) -> Data:
    """Returns the samples in a file or a folder. `hints` settles what the files leave open."""
    return with_training(path, hints)[0]


def with_training(path: str | os.PathLike[str], hints: Hints) -> tuple[Data, Data | None]:
    """Returns the samples, and the training split if they are numbered as that one is."""
    if hints.format is not None and hints.format not in names.FORMATS:
        raise unknown_name("format", str(hints.format), names.FORMATS)
    given = existing(path)
    if hints.format is not None:
        choice = FormatChoice(hints.format, given)
    elif given.is_dir():
        choice = by_folder.choose(listing.of(given), hints)
    elif (kind := sniffing.kind_of(given, hints)) in names.FORMATS:
        choice = FormatChoice(kind, given)
    else:
        raise refusals.of_file(given, kind)
    source = _as_chosen(choice, hints)
    if not hints.label_key:
        doubtful_labels.require_plausible(source, choice.path)
    if training := _training(source, choice.path, hints):
        source = numbering.renumber(training, source, choice.path, hints)
    return replace(source, origin=str(given), found=source.found.noting(choice.notes)), training


def _as_chosen(choice: FormatChoice, hints: Hints) -> Data:
    if choice.images is not None:
        source: Data = image_folder.read_listed(choice.images, hints)
    else:
        source = registry.load(choice.format).read(choice.path, hints)
    if not len(source):
        raise nothing_readable(source.origin, source.found.bad)
    return replace(source, found=replace(source.found, format=source.found.format or choice.format))


def _training(source: Data, path: Path, hints: Hints) -> Data | None:
    if not numbering.depends_on_contents(source):
        return None
    keys_name_splits = registry.load(format := source.found.format).keys_name_splits
    if not (split := training_split.find(path, replace(hints, format=format), keys_name_splits)):
        return None
    training_path, training_hints = split
    try:
        return _as_chosen(FormatChoice(format, training_path), training_hints)
    except FeedbenchError as error:
        raise FeedbenchError(
            f"{path} is numbered as its training split is, which cannot be read. {error} "
            "If they do not belong together, keep them in different folders."
        ) from error


def existing(path: str | os.PathLike[str]) -> Path:
    """Returns the path with "~" expanded, once it is known to be a file or a folder."""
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
