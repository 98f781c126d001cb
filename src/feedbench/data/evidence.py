"""Sniffs a few of a folder's files, and says what kinds it holds."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from feedbench.data import sniffing
from feedbench.data.found import Hints
from feedbench.data.listing import Listing
from feedbench.errors import FeedbenchError

_PAPERWORK = re.compile(
    r"(.*[-_. ])?(readme|licen[cs]e|copying|notice|citation|changelog|authors|credits|makefile"
    r"|requirements|(md5|sha\d*|check)sums?)([-_. ].*)?"
    r"|.*\.(md|rst|pdf|html?|xml|ya?ml|toml|ini|cfg|log|py|ipynb|sh|lua|md5|sha\d*|part|bak|lock)",
    re.IGNORECASE,
)
_EACH_SUFFIX, _MOST_SUFFIXES = 4, 12
_DATA_SUFFIX = re.compile(r"\.(csv|tsv|np[yz]|h(df)?5|tfrecords?|tar|tgz|txt|json|.*ubyte)|")


@dataclass
class Evidence:
    kinds: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))  # names by kind
    suffixes: Counter[str] = field(default_factory=Counter)  # of all the files but paperwork
    unpacked: list[str] = field(default_factory=list)  # archives whose contents are here too
    errors: list[FeedbenchError] = field(default_factory=list)

    def among(self, *kinds: str) -> list[str]:
        return [kind for kind in kinds if kind in self.kinds]

    def files(self, *kinds: str) -> list[str]:
        return [name for kind in self.among(*kinds) for name in self.kinds[kind]]


def of(folder: Listing, hints: Hints) -> Evidence:
    evidence = Evidence()
    for name in _chosen(folder, evidence.suffixes):
        file = folder.path / name
        try:
            if file.exists() and not file.is_file():  # opening a pipe would wait for ever
                continue
            kind = sniffing.kind_of(file, hints)
        except FeedbenchError as error:
            evidence.errors.append(error)
            continue
        except OSError:
            continue
        if kind == "webdataset" and _is_unpacked(file, folder):
            evidence.unpacked.append(name)
        else:
            evidence.kinds[kind].append(name)
    return evidence


def _chosen(folder: Listing, suffixes: Counter[str]) -> list[str]:
    """The first few with each suffix, and those for training before the rest."""
    first: dict[tuple[str, bool], list[str]] = defaultdict(list)
    for name in folder.others:
        lower = name.lower().removesuffix(".gz")
        suffix = lower[lower.rindex(".") :].rstrip("0123456789-of") if "." in lower else ""
        suffix = ".h5" if suffix == ".h" else suffix
        if len(first[suffix, "train" in lower]) >= _EACH_SUFFIX:
            suffixes[suffix] += 1
        elif not _PAPERWORK.fullmatch(lower) or sniffing.suffix_of(lower) in (".csv", ".tsv"):
            suffixes[suffix] += 1
            first[suffix, "train" in lower].append(name)
    likeliest = sorted(suffixes, key=lambda suffix: not _DATA_SUFFIX.fullmatch(suffix))
    return [
        name
        for suffix in likeliest[:_MOST_SUFFIXES]
        for name in (first[suffix, True] + first[suffix, False])[:_EACH_SUFFIX]
    ]


def _is_unpacked(archive: Path, folder: Listing) -> bool:
    stem = re.sub(r"(\.tar)?(\.t?gz)?$", "", archive.name, flags=re.IGNORECASE)
    if stem in folder.folders:
        return True
    start = sniffing.head(archive)
    headers = (start[at : at + 512] for at in range(0, len(start), 512))
    members = (each[:100].split(b"\0")[0] for each in headers if each[257:262] == b"ustar")
    tops = (re.sub(rb"^[./]*/", b"", member).split(b"/")[0] for member in members)
    shown = [top.decode(errors="surrogateescape") for top in tops if top and top[:1] != b"."]
    return any((folder.path / top).exists() for top in shown if not _PAPERWORK.fullmatch(top))
