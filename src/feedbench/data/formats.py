"""Reads a path, a pattern or a URL in any format. Each format has a module in `readers`."""

import os
import stat
from dataclasses import replace
from pathlib import Path

from feedbench import names
from feedbench.data import numbering, registry
from feedbench.data.files import listing, training_split
from feedbench.data.found import NO_HINTS, Hints, nothing_readable
from feedbench.data.gathering import download, in_place, patterns, shards, stored_splits
from feedbench.data.readers import image_folder
from feedbench.data.recognition import by_folder, doubtful_labels, refusals, sniffing
from feedbench.data.recognition.contents import FormatChoice
from feedbench.data.source import Data
from feedbench.data.storage import objects, urls
from feedbench.data.storage.file import File
from feedbench.data.storage.objects import Prefix
from feedbench.errors import FeedbenchError, unknown_name


def read(path: str | os.PathLike[str], hints: Hints = NO_HINTS) -> Data:
    """Returns the samples at a path, a pattern or a URL. `hints` settles what they leave open."""
    return with_training(path, hints)[0]


def with_training(path: str | os.PathLike[str], hints: Hints) -> tuple[Data, Data | None]:
    """Returns the samples, and the training split if they are numbered as that one is."""
    if hints.format is not None and hints.format not in names.FORMATS:
        raise unknown_name("format", str(hints.format), names.FORMATS)
    if not patterns.is_needed(text := os.path.expanduser(path)):  # noqa: PTH111
        return _on_disk(existing(path), hints)
    origin, named = urls.shown(text), patterns.named_by(text)
    if isinstance(named, Prefix) or named[0].is_remote:
        source, training = _in_storage(named, origin, hints)
    else:
        source, training = _matched(named, origin, hints)
    return replace(source, origin=origin), training


def _on_disk(given: Path, hints: Hints) -> tuple[Data, Data | None]:
    if hints.format is not None:
        choice = FormatChoice(hints.format, given)
    elif given.is_dir():
        choice = by_folder.choose(listing.of(given), hints)
    elif (kind := sniffing.kind_of(given, hints)) in names.FORMATS:
        choice = FormatChoice(kind, given)
    else:
        raise refusals.of_file(given, kind)
    source, training = _numbered(_as_chosen(choice, hints), choice.path, hints)
    return replace(source, origin=str(given), found=source.found.noting(choice.notes)), training


def _matched(
    files: list[File], origin: str, hints: Hints, copy: Path | None = None
) -> tuple[Data, Data | None]:
    """Reads the files on a disk that a pattern names. `copy` is a folder that has only them."""
    if len(files) == 1:
        return _on_disk(Path(files[0].location), hints)
    chosen = shards.among(files, origin, hints)
    if copy and not (chosen and registry.load(chosen.format).read_shards):
        return _on_disk(copy, hints)
    if chosen is None:
        raise FeedbenchError(
            f"{origin} matches no shards in a known format, but files such as {files[0]}. "
            "Name their folder, or give --format."
        )
    return _numbered(chosen.read(origin, hints), Path(chosen.files[0].location), hints)


def _in_storage(named: list[File] | Prefix, origin: str, hints: Hints) -> tuple[Data, Data | None]:
    if not hints.download:
        source, training = in_place.read(named, origin, hints), None
    elif isinstance(named, Prefix):
        copy = download.copy([*objects.walk(named)], f"{named.url}/", origin)
        source, training = _on_disk(copy, hints)
    else:
        copy = download.copy(named, base := shards.base_of(named), origin)
        files = [File.at(copy / file.location.removeprefix(base)) for file in named]
        source, training = _matched(files, origin, hints, copy)
    if training or not numbering.depends_on_contents(source):
        return source, training
    return stored_splits.numbered(source, named, hints)


def _numbered(source: Data, path: Path, hints: Hints) -> tuple[Data, Data | None]:
    if not hints.label_key:
        doubtful_labels.require_plausible(source, path)
    if training := _training(source, path, hints):
        source = numbering.renumber(training, source, path, hints)
    return source, training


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
