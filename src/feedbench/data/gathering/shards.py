"""Chooses the format of some files by their names and first bytes, and then its training set."""

import os
import re
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from feedbench import names
from feedbench.data import registry
from feedbench.data.files import choosing, listing
from feedbench.data.found import Hints, nothing_readable
from feedbench.data.recognition import sniffing
from feedbench.data.registry import Precedence
from feedbench.data.source import Data
from feedbench.data.storage.file import File
from feedbench.errors import FeedbenchError

_START_BYTES, _MOST_SNIFFED = 1 << 16, 12


class Shards(NamedTuple):
    format: str
    files: Sequence[File]
    notes: list[str]

    def read(self, origin: str, hints: Hints) -> Data:
        if (read_shards := registry.load(self.format).read_shards) is None:
            raise FeedbenchError(
                f"{origin} matches files in the format {self.format}, which takes no pattern. "
                "Name one file, or their folder."
            )
        if not len(source := read_shards(self.files, origin, hints)):
            raise nothing_readable(origin, source.found.bad)
        found = replace(source.found, format=source.found.format or self.format)
        return replace(source, found=found.noting(self.notes))


def among(files: Sequence[File], origin: str, hints: Hints) -> Shards | None:
    """Returns the shards of the training set, or None if no file is in a known format."""
    base = base_of(files)
    files = sorted(filter(may_be_data, files), key=lambda f: choosing.in_natural_order(f.location))
    formats = _by_format(files, hints)
    if hints.format:
        formats = {hints.format: formats.get(hints.format) or files}
    for precedence in Precedence:
        rivals = [name for name in registry.of_precedence(precedence) if formats.get(name)]
        if len(rivals) > 1:
            held = ", ".join(f"{name} ({formats[name][0].name})" for name in rivals)
            raise FeedbenchError(
                f"{origin} could be read in several ways: {held}. Name the files of one, or give "
                "its format with --format."
            )
        if rivals:
            own = formats[rivals[0]]
            chosen, notes = choosing.training_set(own, lambda f: str(f).removeprefix(base), origin)
            if strays := sorted(file.name for file in {*files} - {*own}):
                notes.append(f"Passed over {listing.some(strays)}.")
            return Shards(rivals[0], chosen, notes)
    return None


def base_of(files: Sequence[File]) -> str:
    """Returns the deepest folder that holds all the files, with a slash at its end."""
    shared = os.path.commonprefix([file.location for file in files])  # noqa: RUF071 - of URLs too
    return shared.rpartition("/")[0] + "/"


def may_be_data(file: File) -> bool:
    """Returns whether a file is neither paperwork nor an image, nor a marker such as _SUCCESS."""
    return not (
        file.name.startswith("_") or choosing.PAPERWORK.fullmatch(file.name) or is_image(file)
    )


def is_image(file: File) -> bool:
    return file.location.lower().endswith(listing.IMAGE_SUFFIXES)


def _by_format(files: Sequence[File], hints: Hints) -> dict[str, list[File]]:
    """Returns the files of each format. One is sniffed for all that have the same suffix."""
    data = {file.location for file in files}
    groups: dict[str, list[File]] = defaultdict(list)
    for file in files:
        stem, suffix = os.path.splitext(plain := choosing.unpacked_name(Path(file.name)))  # noqa: PTH122
        folder = file.location.removesuffix(file.name)
        is_twin = plain != file.name and folder + plain in data
        describes_a_tar = suffix == ".parquet" and f"{folder}{stem}.tar" in data
        if not (is_twin or describes_a_tar):
            groups[re.sub(r"[-_\d]+(of[-\d]+)?$", "", suffix.lower())].append(file)
    kinds: dict[File, str] = {}
    for group in sorted(groups.values(), key=len, reverse=True)[:_MOST_SNIFFED]:
        kind = _kind_of(max(choosing.preferred(group, str), key=lambda file: file.size), hints)
        kinds |= dict.fromkeys(group, kind)
    formats = defaultdict(list)
    for file in files:
        if kinds.get(file, "") in names.FORMATS:
            formats[kinds[file]].append(file)
    return formats


def _kind_of(file: File, hints: Hints) -> str:
    if not file.is_remote:
        return sniffing.kind_of(Path(file.location), hints)
    with tempfile.TemporaryDirectory() as folder:
        (start := Path(folder) / file.name[-100:]).write_bytes(file.read(0, _START_BYTES))
        try:
            return sniffing.kind_of(start, hints)
        except FeedbenchError:  # it is about the part, which may end in the middle of anything
            return "unknown"
