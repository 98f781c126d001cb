"""A plain text as characters, numbered from 0 in order of first appearance, as torch-rnn's are."""

from functools import partial
from pathlib import Path

import numpy as np

from feedbench.data.found import NO_HINTS, Found, Hints
from feedbench.data.source import Corpus
from feedbench.data.stored import MappedRows, held
from feedbench.data.text import parsed, text_files, text_folders
from feedbench.data.text.characters import Alphabet
from feedbench.errors import FeedbenchError


def read(path: Path, hints: Hints = NO_HINTS, known: str = "") -> Corpus:
    """The `known` characters get the first numbers, whether or not the text has them."""
    is_text = partial(text_files.is_text, hints=hints)
    file, notes = text_folders.one_file(path, "text file", [is_text], ["input"])
    folder, found = parsed.once([file], "corpus", hints, partial(_write, file, hints, known), known)
    tokens, dtype = folder / "tokens", np.dtype(found.details["dtype"])
    return Corpus(
        tokens=held(MappedRows(str(tokens), (tokens.stat().st_size // dtype.itemsize,), dtype)),
        classes=len(found.class_names),
        origin=str(path),
        found=parsed.with_notes(found, notes),
    )


def _write(file: Path, hints: Hints, known: str, folder: Path) -> Found:
    text, alphabet, dtype = text_files.text_of(file, hints), Alphabet(), None
    alphabet.encode(known)
    while dtype is None or dtype != alphabet.dtype:  # again, if the alphabet outgrew its type
        dtype = alphabet.dtype
        with (folder / "tokens").open("wb") as tokens:
            for block in text.blocks():
                tokens.write(alphabet.encode(block).tobytes())
    if not alphabet.characters:
        raise FeedbenchError(f"{file} is empty. Check the path, or download it again.")
    details = {"encoding": text.encoding, "dtype": dtype.name}
    return Found(class_names=tuple(alphabet.characters), notes=text.notes, details=details)
