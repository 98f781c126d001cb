"""Reads a plain text as characters, numbered from 0 in order of first appearance."""

from functools import partial
from pathlib import Path

import numpy as np

from feedbench.data.files import choosing
from feedbench.data.found import NO_HINTS, Hints, Metadata
from feedbench.data.registry import Format, Precedence
from feedbench.data.source import Corpus
from feedbench.data.stored import MappedRows, loaded_if_small
from feedbench.data.text import decoding, parsed
from feedbench.data.text.characters import Alphabet
from feedbench.errors import FeedbenchError


def read(path: Path, hints: Hints = NO_HINTS, known: str = "") -> Corpus:
    """Reads a corpus. The `known` characters get the first numbers, even if the text lacks them."""
    is_text = partial(decoding.is_text, hints=hints)
    file, notes = choosing.one_file(path, "text file", [is_text], ["input"])
    write = partial(_write, file, hints, known)
    folder, found = parsed.parse_once([file], "corpus", hints, write, known)
    tokens, dtype = folder / "tokens", np.dtype(found.details["dtype"])
    count = tokens.stat().st_size // dtype.itemsize
    return Corpus(
        tokens=loaded_if_small(MappedRows(str(tokens), (count,), dtype)),
        classes=len(found.class_names),
        origin=str(path),
        found=found.noting(notes),
    )


def _write(file: Path, hints: Hints, known: str, folder: Path) -> Metadata:
    text, alphabet, dtype = decoding.text_of(file, hints), Alphabet(), None
    alphabet.encode(known)
    while dtype is None or dtype != alphabet.dtype:  # again, if the alphabet outgrew its type
        dtype = alphabet.dtype
        with (folder / "tokens").open("wb") as tokens:
            for block in text.blocks():
                tokens.write(alphabet.encode(block).tobytes())
    if not alphabet.characters:
        raise FeedbenchError(f"{file} is empty. Check the path, or download it again.")
    details = {"encoding": text.encoding, "dtype": dtype.name}
    return Metadata(class_names=tuple(alphabet.characters), notes=text.notes, details=details)


# It needs no way to match, since any text that no other format claims is a corpus.
FORMAT = Format(
    read=read,
    precedence=Precedence.TEXT,
    may_be_stray=lambda file, _: bool(choosing.ABOUT_TEXT.fullmatch(file.name)),
)
