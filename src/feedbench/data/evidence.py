"""Sniffs a few of a folder's files and peeks into its folders, to see what kinds it holds."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from feedbench.data import archives, listing, sniffing
from feedbench.data.found import Hints
from feedbench.data.listing import Listing
from feedbench.errors import FeedbenchError

MANIFESTS = ("deepspeech", "common-voice", "librispeech")
CONTAINERS = ("torch-rnn", "idx", "tfrecord", "webdataset", "hdf5", "npy", "pixel-csv")
TEXTS = ("text-table", "corpus")
SIDECAR_BYTES = 4096  # so little text may be only a list of classes, or a note
_PAPERWORK = re.compile(
    r"(.*[-_. ])?(readme|licen[cs]e|copying|changelog|makefile|(md5|sha\d*|check)sums?)([-_. ].*)?"
    r"|(notice|citation|authors|credits|requirements)(\.txt)?"
    r"|.*\.(md|rst|pdf|html?|xml|ya?ml|toml|ini|cfg|log|py|ipynb|sh|lua|md5|sha\d*|part|bak|lock)"
)
_BY_PRODUCT = re.compile(
    r"(.*[-_. ])?(mean|std|stats|labels?|classes|weights|model|checkpoint|embeddings?)(\W.*|_.*)"
)
_LIKELY_SUFFIX = re.compile(r"\.(csv|tsv|np[yz]|h|hdf|tfrecords?|tar|tgz|txt|json|.*ubyte)|")
_EACH_SUFFIX, _MOST_SUFFIXES, _FOLDERS_PEEKED = 4, 12, 32


@dataclass
class Evidence:
    folder: Listing
    below: dict[str, Counter[str]]  # what a peek found in each of its first folders
    kinds: dict[str, list[str]] = field(default_factory=dict)  # the files sniffed, by kind
    strays: list[str] = field(default_factory=list)
    errors: list[FeedbenchError] = field(default_factory=list)
    _fallbacks: list[tuple[str, str]] = field(default_factory=list)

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
        return sum(map(self._size, self.files(*kinds)))

    def text_names_an_image(self) -> bool:
        names = [name.encode(errors="replace") for name in islice(self.folder.images, 16)]
        heads = (sniffing.head(self.folder.path / name) for name in self.files(*TEXTS))
        return any(name in head for head in heads for name in names)

    def set_aside_small_texts(self) -> None:
        """Those that are tiny beside another, and so are about it."""
        bound = min(SIDECAR_BYTES, max(map(self._size, self.files(*TEXTS)), default=0) / 100)
        for kind in self.among(*TEXTS):
            small = [name for name in self.kinds[kind] if self._size(name) < bound]
            if len(kept := [name for name in self.kinds.pop(kind) if name not in small]) <= 1:
                self.strays += small
            if kept:
                self.kinds[kind] = kept

    def last_resort(self) -> tuple[str, Path, tuple[str, ...]] | None:
        """What looked like a stray is the data where there is nothing else."""
        for kind, _ in self._fallbacks:
            self.strays.clear()
            return kind, self.folder.path, ()
        return None

    def add(self, name: str, kind: str) -> None:
        is_by_product = kind in ("npy", "hdf5") and _BY_PRODUCT.fullmatch(name.lower())
        if is_by_product or (kind == "webdataset" and not archives.is_shard(self.folder, name)):
            self._fallbacks.append((kind, name))
        else:
            self.kinds.setdefault(kind, []).append(name)
        self.strays = [name for kind, name in self._fallbacks if kind not in self.kinds]
        self.strays += self.files("tar", "zip", "archive")

    def _size(self, name: str) -> int:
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
    return bool(_PAPERWORK.fullmatch(name)) and not listing.CONTAINER_NAME.search(name)
