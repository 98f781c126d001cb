"""Sniffs a few of a folder's files and peeks into its folders, to see what kinds it holds."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from feedbench.data import registry
from feedbench.data.files import choosing, listing
from feedbench.data.files.listing import Listing
from feedbench.data.found import Hints
from feedbench.data.recognition import sniffing
from feedbench.data.registry import Rank
from feedbench.errors import FeedbenchError
from feedbench.names import FORMATS

_LIKELY_SUFFIX = re.compile(r"\.(csv|tsv|np[yz]|h|hdf|tfrecords?|tar|tgz|txt|json|.*ubyte)|")
_EACH_SUFFIX, _MOST_SUFFIXES, _FOLDERS_PEEKED = 4, 12, 32


class FormatChoice(NamedTuple):
    """Holds the format that was chosen for a path, and notes on the choice."""

    format: str
    path: Path
    notes: tuple[str, ...] = ()
    images: Listing | None = None  # of a folder of images, so that it is listed only once
    is_last_resort: bool = False

    @property
    def is_declared(self) -> bool:
        """Returns whether the data is a manifest or a container, whose contents leave no doubt."""
        return registry.load(self.format).rank in (Rank.MANIFEST, Rank.CONTAINER)

    def noting(self, note: str) -> "FormatChoice":
        return self._replace(notes=(note, *self.notes))


@dataclass
class FolderContents:
    """Holds the kinds of the files that were sniffed in a folder, and what its folders hold."""

    folder: Listing
    below: dict[str, Counter[str]]  # what a peek found in each of its first folders
    kinds: dict[str, list[str]] = field(default_factory=dict)  # the files sniffed, by kind
    doubtful: dict[str, list[str]] = field(default_factory=dict)  # the data only if nothing else is
    errors: list[FeedbenchError] = field(default_factory=list)
    empty_because: list[FeedbenchError] = field(default_factory=list)  # of its folders

    @property
    def images(self) -> int:
        return len(self.folder.images) + sum(each["images"] for each in self.below.values())

    @property
    def clips(self) -> int:
        return self.folder.clips + sum(each["clips"] for each in self.below.values())

    @property
    def texts(self) -> dict[str, list[str]]:
        return self.ranked(Rank.TEXT)

    @property
    def text_files(self) -> list[str]:
        return self.files(*self.texts)

    @property
    def has_much_text(self) -> bool:
        return self.bytes_of(*self.texts) > choosing.SIDECAR_BYTES

    def ranked(self, rank: Rank) -> dict[str, list[str]]:
        """Returns the files in each format of that rank."""
        return {name: self.kinds[name] for name in registry.of_rank(rank) if name in self.kinds}

    def files(self, *kinds: str) -> list[str]:
        return [name for kind in kinds for name in self.kinds.get(kind, ())]

    def bytes_of(self, *kinds: str) -> int:
        return sum(map(self.size, self.files(*kinds)))

    def add(self, name: str, kind: str) -> None:
        test = registry.load(kind).may_be_stray if kind in FORMATS else None
        is_doubtful = test and test(self.folder.path / name, bool(self.images))
        (self.doubtful if is_doubtful else self.kinds).setdefault(kind, []).append(name)

    def size(self, name: str) -> int:
        return (self.folder.path / name).stat().st_size


def sniff(folder: Listing, hints: Hints) -> FolderContents:
    first = sorted(folder.folders, key=lambda name: not listing.is_training(name))
    containers = registry.container_names()
    peeks = {name: listing.peek(folder.path / name, containers) for name in first[:_FOLDERS_PEEKED]}
    seen = FolderContents(folder, peeks)
    for name in _to_sniff(folder, containers):
        file = folder.path / name
        try:
            if not file.is_fifo() and not file.is_socket() and not file.is_char_device():
                seen.add(name, sniffing.kind_of(file, hints))
        except FeedbenchError as error:
            seen.errors.append(error)
        except OSError as error:
            text = f"Cannot read {file}: {error.strerror}. Check its permissions."
            seen.errors.append(FeedbenchError(text))
    return seen


def _to_sniff(folder: Listing, containers: re.Pattern[str]) -> list[str]:
    """Returns the files to sniff: the first few with each suffix, with training files first."""
    first: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in folder.others:
        _, dot, suffix = (lower := name.lower().removesuffix(".gz")).rpartition(".")
        suffix = dot and dot + re.sub(r"[-\d]+(of[-\d]+)?$", "", suffix)  # less a shard's number
        group = first[suffix, "train" in lower]
        if len(group) < _EACH_SUFFIX and (
            suffix in (".csv", ".tsv")
            or not choosing.PAPERWORK.fullmatch(lower)
            or containers.search(lower)
        ):
            group.append(name)
        if len(first) > 100 * _MOST_SUFFIXES:
            break
    suffixes = dict.fromkeys(suffix for (suffix, _), names in first.items() if names)
    likeliest = sorted(suffixes, key=lambda suffix: not _LIKELY_SUFFIX.fullmatch(suffix))
    return [
        name
        for suffix in likeliest[:_MOST_SUFFIXES]
        for name in (first[suffix, True] + first[suffix, False])[:_EACH_SUFFIX]
    ]
