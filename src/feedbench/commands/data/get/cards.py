"""Reads cards, which say where a dataset's files are, what they must hold and whose they are."""

import os
import tomllib
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta

from feedbench.errors import FeedbenchError, unknown_name

# In a checkout, this is a link to the datasets/ at the top. A wheel holds the cards themselves.
FOLDER = Path(__file__).with_name("datasets")
_PlainName = Annotated[str, Meta(pattern=r"\A[^./\\\x00-\x1f][^/\\\x00-\x1f]*\Z", max_length=200)]
_Address = Annotated[str, Meta(pattern=r"\Ahttps?://\S+\Z")]


class CardFile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: _PlainName
    bytes: Annotated[int, Meta(ge=0)]
    sha256: Annotated[str, Meta(pattern=r"\A[0-9a-fA-F]{64}\Z")]


class Card(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: _PlainName
    mirrors: Annotated[tuple[_Address, ...], Meta(min_length=1)]  # each is a folder of the files
    files: Annotated[tuple[CardFile, ...], Meta(min_length=1)]
    description: str = ""
    credit: str = ""
    licence: str = ""
    origin: str = ""

    def __post_init__(self) -> None:
        if len({file.name for file in self.files}) < len(self.files):
            raise ValueError("Two of its files have the same name")


def load(name_or_path: str | os.PathLike[str]) -> Card:
    """Returns the card of a named dataset, or the one in a user's .toml file."""
    given = os.fspath(name_or_path)
    known = {file.stem: file for file in sorted(FOLDER.glob("*.toml"))}
    if given.lower().endswith(".toml") or os.sep in given:
        path = Path(os.path.expanduser(given))  # noqa: PTH111 - Path's would fail on "~typo"
    elif given.lower() in known:
        path = known[given.lower()]
    else:
        raise unknown_name("dataset", given, known)
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Card)
    except OSError as error:
        raise FeedbenchError(
            f"Cannot read the card {path}: {error.strerror}. Check the path."
        ) from error
    except (ValueError, msgspec.ValidationError) as error:
        raise FeedbenchError(
            f"{path} is not a dataset's card: {error}. For an example, see {FOLDER / 'mnist.toml'}."
        ) from error
