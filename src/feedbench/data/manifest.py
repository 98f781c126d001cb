"""A DeepSpeech manifest: a CSV of clips and transcripts. Characters are numbered in order."""

import codecs
import csv
import io
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedbench.data.compact import Ragged
from feedbench.data.source import ClipSource
from feedbench.errors import FeedbenchError

COLUMNS = ("wav_filename", "wav_filesize", "transcript")
_CSV_FILES = "[!.]*.[cC][sS][vV]"
_HEADER = re.compile(r"^.*wav[ _-]?filename.*$", re.IGNORECASE | re.MULTILINE)


def read(path: Path) -> ClipSource:
    """`path` is the manifest, or a folder that holds it; the training set is preferred."""
    file = _manifest_in(path) if path.is_dir() else path
    folder, rows = str(file.absolute().parent), list(_rows(file))
    if not rows:
        raise FeedbenchError(f"{file} lists no clips. Add a row for each under its header.")
    alphabet = sorted({character for _, text in rows for character in text})
    codes = {character: code for code, character in enumerate(alphabet)}
    edges = np.cumsum([0, *(len(text) for _, text in rows)])
    values = np.array([codes[character] for _, text in rows for character in text], np.int32)
    return ClipSource(
        paths=[_located(name, folder) for name, _ in rows],
        labels=Ragged(values, edges[:-1], edges[1:]),
        classes=len(codes),
        origin=str(path),
    )


def is_in(folder: Path) -> bool:
    return any(_HEADER.search(_text(file)) for file in folder.glob(_CSV_FILES) if file.is_file())


def _manifest_in(folder: Path) -> Path:
    files = sorted(folder.glob(_CSV_FILES))
    candidates = [file for file in files if "train" in file.name.lower()] or files
    if len(candidates) != 1:
        found = ", ".join(file.name for file in candidates) or "no .csv file"
        raise FeedbenchError(f"{folder} holds {found}. Give --data one DeepSpeech manifest.")
    return candidates[0]


def _rows(file: Path) -> Iterator[tuple[str, str]]:
    text = _text(file)
    header = _HEADER.search(text)
    if not header or "transcript" not in header[0].lower():
        raise FeedbenchError(
            f"{file} is not a DeepSpeech manifest. It needs the header {','.join(COLUMNS)}."
        )
    delimiter, lines_above = max(",;\t|", key=header[0].count), text.count("\n", 0, header.start())
    # Strict, or one stray quote would swallow the rows after it.
    table = csv.reader(
        io.StringIO(text[header.start() :]), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    line = lines_above + 1
    try:
        names = [re.sub("[^a-z]", "", name.lower()) for name in next(table)]
        if not {"wavfilename", "transcript"} <= set(names):
            raise csv.Error(f"the header must name the columns {','.join(COLUMNS)}")
        columns = names.index("wavfilename"), names.index("transcript")
        width = max(number for number, name in enumerate(names, start=1) if name)
        line += 1
        for row in table:
            cells = [cell.strip() for cell in row]
            if any(cells[width:]):
                raise csv.Error(f"it has more than {width} cells; quote a transcript that has any")
            if any(cells):
                name, transcript = (cells[at] if at < len(cells) else "" for at in columns)
                if not name or not transcript:
                    raise csv.Error(f"it has no {'transcript' if name else 'file name'}")
                yield name, unicodedata.normalize("NFC", " ".join(transcript.split()))
            line = lines_above + table.line_num + 1
    except csv.Error as error:
        raise FeedbenchError(
            f"Cannot read line {line:,} of {file}: {error}. Correct the line or remove it."
        ) from error


def _text(file: Path) -> str:
    try:
        raw = file.read_bytes()
    except OSError as error:
        raise FeedbenchError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    wide = raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = raw.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = raw.decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _located(name: str, folder: str) -> str:
    # Strings, not Paths: a manifest can have a million rows.
    path = os.path.join(folder, name)  # noqa: PTH118
    return path.replace("\\", "/") if "\\" in name and not Path(path).exists() else path
