"""Sniffs a few of a folder's files and peeks into its folders, to see what kinds it holds."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from feedbench.data.files import choosing, listing
from feedbench.data.files.listing import Listing
from feedbench.data.found import Hints
from feedbench.data.recognition import archives, sniffing
from feedbench.errors import FeedbenchError

MANIFESTS = ("deepspeech", "common-voice", "librispeech")
CONTAINERS = ("torch-rnn", "idx", "tfrecord", "webdataset", "hdf5", "npy", "pixel-csv")
TEXTS = ("text-table", "corpus")
_ABOUT_ARRAYS = re.compile(
    r"(.*[-_. ])?(mean|std|stats|labels?|classes|weights|model|checkpoint|embeddings?)(\W.*|_.*)"
)
_FEWEST_PIXELS = 64
_LIKELY_SUFFIX = re.compile(r"\.(csv|tsv|np[yz]|h|hdf|tfrecords?|tar|tgz|txt|json|.*ubyte)|")
_EACH_SUFFIX, _MOST_SUFFIXES, _FOLDERS_PEEKED = 4, 12, 32


class Choice(NamedTuple):
    format: str
    path: Path
    notes: tuple[str, ...] = ()
    images: Listing | None = None  # of a folder of images, so that it is listed only once
    is_last_resort: bool = False

    def noting(self, note: str) -> "Choice":
        return self._replace(notes=(note, *self.notes))


@dataclass
class Evidence:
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

    def among(self, *kinds: str) -> list[str]:
        return [kind for kind in kinds if kind in self.kinds]

    def files(self, *kinds: str) -> list[str]:
        return [name for kind in self.among(*kinds) for name in self.kinds[kind]]

    def bytes_of(self, *kinds: str) -> int:
        return sum(map(self.size, self.files(*kinds)))

    def names_an_image(self, *files: str) -> bool:
        suffixes = [suffix.encode() for suffix in listing.IMAGE_SUFFIXES]
        heads = (sniffing.head(self.folder.path / name).lower() for name in files)
        return any(suffix in head for head in heads for suffix in suffixes)

    def add(self, name: str, kind: str) -> None:
        kinds = self.doubtful if self._may_be_about_data(name, kind) else self.kinds
        kinds.setdefault(kind, []).append(name)

    def _may_be_about_data(self, name: str, kind: str) -> bool:
        if kind == "pixel-csv":
            lines = sniffing.head(self.folder.path / name).splitlines()
            cells = max(len(re.findall(rb"[^,;\t|]+", line)) for line in lines)
            return cells < _FEWEST_PIXELS or (bool(self.images) and self.names_an_image(name))
        if kind == "webdataset":
            return not archives.is_shard(self.folder, name)
        about = {"npy": _ABOUT_ARRAYS, "hdf5": _ABOUT_ARRAYS, "corpus": choosing.ABOUT_TEXT}.get(
            kind
        )
        return bool(about and about.fullmatch(name.lower()))

    def size(self, name: str) -> int:
        return (self.folder.path / name).stat().st_size


def of(folder: Listing, hints: Hints) -> Evidence:
    first = sorted(folder.folders, key=lambda name: not listing.is_training(name))
    peeks = {name: listing.peek(folder.path / name) for name in first[:_FOLDERS_PEEKED]}
    evidence = Evidence(folder, peeks)
    for name in _chosen(folder):
        file = folder.path / name
        try:
            if not file.is_fifo() and not file.is_socket() and not file.is_char_device():
                evidence.add(name, sniffing.kind_of(file, hints))
        except FeedbenchError as error:
            evidence.errors.append(error)
        except OSError as error:
            text = f"Cannot read {file}: {error.strerror}. Check its permissions."
            evidence.errors.append(FeedbenchError(text))
    return evidence


def _chosen(folder: Listing) -> list[str]:
    """The first few with each suffix, and those for training before the rest."""
    first: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in folder.others:
        _, dot, suffix = (lower := name.lower().removesuffix(".gz")).rpartition(".")
        suffix = dot and dot + re.sub(r"[-\d]+(of[-\d]+)?$", "", suffix)  # less a shard's number
        group = first[suffix, "train" in lower]
        if len(group) < _EACH_SUFFIX and (suffix in (".csv", ".tsv") or not _is_paperwork(lower)):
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


def _is_paperwork(name: str) -> bool:
    return bool(choosing.PAPERWORK.fullmatch(name)) and not listing.CONTAINER_NAME.search(name)
