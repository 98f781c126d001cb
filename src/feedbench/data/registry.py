"""Defines what a format's module must declare, and loads those that `names.FORMATS` lists."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from importlib import import_module
from pathlib import Path

from feedbench import names
from feedbench.data.delimited import table_kinds
from feedbench.data.files.choosing import unpacked_name
from feedbench.data.found import Hints
from feedbench.data.source import Data
from feedbench.data.storage.file import File

_JSON = re.compile(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*\{)')


class Precedence(Enum):
    """Says which format wins in a folder that holds several. An earlier one beats a later one."""

    MANIFEST = auto()  # it lists samples that are in other files
    CONTAINER = auto()  # it holds many samples, and leaves no doubt that they are data
    IMAGES = auto()  # loose images or clips, which are found by their suffixes
    TEXT = auto()  # it holds text, which may also be only a note on other data


@dataclass(frozen=True)
class SniffedFile:
    """Holds what a format is shown of a file, to tell whether the file is its own."""

    path: Path
    start: bytes  # its first 8 kB, unpacked
    hints: Hints

    @property
    def suffix(self) -> str:
        return Path(unpacked_name(self.path).lower()).suffix

    @property
    def is_tar(self) -> bool:
        return self.start[257:262] == b"ustar"

    @property
    def is_json(self) -> bool:
        return bool(_JSON.match(self.start)) or self.suffix in (".json", ".jsonl")

    @property
    def is_text_pickle(self) -> bool:
        return self.suffix in (".pkl", ".pickle")  # the oldest kind has no magic number

    @cached_property
    def table_kind(self) -> str | None:
        """Returns what a text holds if it is a table, as `table_kinds.kind_of` tells it."""
        if self.is_json or self.is_text_pickle:
            return None
        return table_kinds.kind_of(self.path, self.hints)


@dataclass(frozen=True, kw_only=True)
class Format:
    """Says how a format is read and recognised. Most need only its first three fields."""

    read: Callable[[Path, Hints], Data]  # it is given a file or a folder
    precedence: Precedence
    # Reads the files that a pattern or a URL names, as `read` does the shards that it chooses in a
    # folder. The text is what the user gave. Without it, a format takes only a file or a folder.
    read_shards: Callable[[Sequence[File], str, Hints], Data] | None = None
    matches_bytes: Callable[[SniffedFile], bool] | None = None  # asked of every file
    matches_text: Callable[[SniffedFile], bool] | None = None  # asked of a text that is unclaimed
    # Asked only of a text that the user named itself, since it may look at the files around it.
    matches_alone: Callable[[SniffedFile], bool] | None = None
    # Both are searched for in a file's name in lower case. The first leads recognition into the
    # folders that have such files. The second claims one whose start is damaged, so that its
    # reader can say how.
    usual_name: str | None = None
    sure_name: str | None = None
    nested_name: str | None = None  # likewise, of the files that its reader finds at any depth
    # Whether a file that matches may only be about the data, as mean.npy is. It is also told
    # whether there are images beside the file.
    may_be_stray: Callable[[Path, bool], bool] | None = None
    chooses_by_name: bool = False  # in a folder, so `read` is led to a file that is misnamed
    keys_name_splits: bool = False  # as in --sample-key x_test, which goes with x_train
    may_encode_text: bool = False  # so a long text beside its folder may be the data instead
    splits_share_numbers: bool = False  # so no split is numbered again as its training split is


def load(name: str) -> Format:
    """Returns the format of that name, whose module is imported only now."""
    format: Format = import_module(names.FORMATS[name]).FORMAT
    return format


def load_all() -> dict[str, Format]:
    return {name: load(name) for name in names.FORMATS}


def of_precedence(precedence: Precedence) -> list[str]:
    """Returns the names of the formats that have this precedence."""
    return [name for name, format in load_all().items() if format.precedence is precedence]


def container_names() -> re.Pattern[str]:
    """Returns a pattern that is found in the usual name of any format's files."""
    return re.compile("|".join(filter(None, (each.usual_name for each in load_all().values()))))


def nested_names() -> dict[str, re.Pattern[str]]:
    """Returns the `nested_name` of each format that has one."""
    return {name: re.compile(f.nested_name) for name, f in load_all().items() if f.nested_name}
