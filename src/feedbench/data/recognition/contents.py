"""Sniffs a few of a folder's files and peeks into its folders, to see what kinds it holds."""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from feedbench.data import registry
from feedbench.data.files import choosing, listing
from feedbench.data.files.listing import Listing
from feedbench.data.found import Hints
from feedbench.data.recognition import sniffing
from feedbench.data.registry import Precedence
from feedbench.errors import FeedbenchError
from feedbench.names import FORMATS

_TABLES, _TEXTS = (".csv", ".tsv"), (".txt", ".json", "")
_EACH_SUFFIX, _MOST_SUFFIXES, _FOLDERS_PEEKED = 4, 12, 32


class FormatChoice(NamedTuple):
    """Holds the format that was chosen for a path, and notes on the choice."""

    format: str
    path: Path
    notes: tuple[str, ...] = ()
    images: Listing | None = None  # of a folder of images or clips, so that it is listed only once
    is_last_resort: bool = False

    @property
    def is_declared(self) -> bool:
        """Returns whether the data is a manifest or a container, whose contents leave no doubt."""
        return registry.load(self.format).precedence in (Precedence.MANIFEST, Precedence.CONTAINER)

    def noting(self, note: str) -> "FormatChoice":
        return self._replace(notes=(note, *self.notes))


class FolderContents:
    """Holds the kinds of the files that were sniffed in a folder, and what its folders hold."""

    def __init__(self, folder: Listing, hints: Hints) -> None:
        self.folder, self.hints = folder, hints
        containers = registry.container_names()
        first = sorted(folder.folders, key=lambda n: not listing.is_training(n))[:_FOLDERS_PEEKED]
        patterns = {"containers": containers, **registry.nested_names()}
        self.below = {name: listing.peek(folder.path / name, **patterns) for name in first}
        self.images = len(folder.images) + sum(each["images"] for each in self.below.values())
        self.clips = len(folder.clips) + sum(each["clips"] for each in self.below.values())
        self.kinds: dict[str, list[str]] = {}  # the files sniffed, by kind
        self.doubtful: dict[str, list[str]] = {}  # the data only if nothing else is
        self.errors: list[FeedbenchError] = []
        self.empty_because: list[FeedbenchError] = []  # of its folders
        for name in _to_sniff(folder, containers):
            self._sniff(folder.path / name)
        self.texts = self.ranked(Precedence.TEXT)
        self.text_files = self.files(*self.texts)
        self.has_much_text = self.size(*self.text_files) > choosing.SIDECAR_BYTES

    def ranked(self, precedence: Precedence) -> dict[str, list[str]]:
        """Returns the files in each format of that precedence."""
        return {
            name: self.kinds[name]
            for name in registry.of_precedence(precedence)
            if name in self.kinds
        }

    def files(self, *kinds: str) -> list[str]:
        return [name for kind in kinds for name in self.kinds.get(kind, ())]

    def size(self, *names: str) -> int:
        return sum((self.folder.path / name).stat().st_size for name in names)

    def _sniff(self, file: Path) -> None:
        try:
            if not file.is_fifo() and not file.is_socket() and not file.is_char_device():
                kind = sniffing.kind_of(file, self.hints, False)
                test = registry.load(kind).may_be_stray if kind in FORMATS else None
                kinds = self.doubtful if test and test(file, bool(self.images)) else self.kinds
                kinds.setdefault(kind, []).append(file.name)
        except FeedbenchError as error:
            self.errors.append(error)
        except OSError as error:
            text = f"Cannot read {file}: {error.strerror}. Check its permissions."
            self.errors.append(FeedbenchError(text))


def _to_sniff(folder: Listing, containers: re.Pattern[str]) -> list[str]:
    """Returns the files to sniff: the first few with each suffix, with training files first."""
    first: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in folder.others:
        _, dot, suffix = (lower := name.lower().removesuffix(".gz")).rpartition(".")
        suffix = dot and dot + re.sub(r"[-\d]+(of[-\d]+)?$", "", suffix)  # less a shard's number
        group = first[suffix, "train" in lower]
        if len(group) < _EACH_SUFFIX:
            is_named_as_data = suffix in _TABLES or containers.search(lower)
            if is_named_as_data or not choosing.PAPERWORK.fullmatch(lower):
                group.append(name)
        if len(first) > 100 * _MOST_SUFFIXES:
            break
    examples = {suffix: names[0].lower() for (suffix, _), names in first.items() if names}
    likely = {s for s, name in examples.items() if s in _TABLES + _TEXTS or containers.search(name)}
    likeliest = sorted(examples, key=lambda suffix: suffix not in likely)
    return [
        name
        for suffix in likeliest[:_MOST_SUFFIXES]
        for name in (first[suffix, True] + first[suffix, False])[:_EACH_SUFFIX]
    ]
