"""Decodes text as people save it. Only LF, CRLF and CR end a line, and each is read as LF."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TextIO

from feedbench.data import limits
from feedbench.data.files import streams
from feedbench.data.found import Hints
from feedbench.errors import FeedbenchError

_BLOCK, _LINES_SEEN = 1 << 20, 1000
_START_BYTES, _MOST_BYTES = 1 << 16, 100_000_000  # that the encoding is told from


class LongLine(FeedbenchError):
    """Is raised for a line past the limit."""


@dataclass(frozen=True)
class TextFile:
    file: Path
    encoding: str
    errors: str = "strict"
    notes: tuple[str, ...] = ()

    def lines(self) -> Iterator[tuple[int, str]]:
        """Yields each line's number from 1, and the line with its end."""
        number, most = 0, limits.RECORD_BYTES
        with self._opened() as stream:
            while line := stream.readline(most + 1):
                number += 1
                if len(line) > most:
                    raise LongLine(
                        f"Line {number:,} of {self.file} is over {most:,} bytes long, the limit "
                        "for a line. If the file is one long text, give --format corpus."
                    )
                yield number, line.lstrip("\ufeff")  # files that were joined keep their marks

    def blocks(self) -> Iterator[str]:
        with self._opened() as stream:
            yield stream.read(_BLOCK).removeprefix("\ufeff")
            while block := stream.read(_BLOCK):
                yield block

    def place(self, line: int) -> str:
        return f"line {line:,} of {self.file}"

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with (
                streams.opened(self.file) as raw,
                io.TextIOWrapper(raw, self.encoding, self.errors) as stream,
            ):
                yield stream
        except UnicodeError as error:
            raise FeedbenchError(
                f"Cannot read {self.file} as {self.encoding}: {getattr(error, 'reason', error)}. "
                "Name its encoding with --encoding, or save it again as UTF-8."
            ) from error


def text_of(file: Path, hints: Hints, *, start_only: bool = False) -> TextFile:
    """Returns a file with its encoding. With `start_only` it is fit for sniffing, not samples."""
    if hints.encoding:
        return TextFile(file, _checked(hints.encoding))
    if not (encoding := _encoding(file, _START_BYTES if start_only else _MOST_BYTES)):
        raise FeedbenchError(
            f"{file} is not text in any known encoding. Check --data and --format, "
            "or name its encoding with --encoding."
        )
    note = f"Read {file.name} as {encoding}; --encoding names another."
    notes = () if encoding.startswith(("ascii", "utf")) else (note,)
    return TextFile(file, encoding, "replace" if start_only else "strict", notes)


def first_lines(file: Path, hints: Hints, *, with_blanks: bool = False) -> list[str]:
    """Returns a file's first lines, stripped, or none if it is no text with lines."""
    try:
        lines = (line.strip() for _, line in text_of(file, hints, start_only=True).lines())
        return [*islice(lines if with_blanks else filter(None, lines), _LINES_SEEN)]
    except FeedbenchError:
        return []


def is_text(file: Path, hints: Hints) -> bool:
    if hints.encoding:
        return bool(_checked(hints.encoding))
    # A file that is named as text counts, so that its reader refuses it and no class goes missing.
    return file.suffix.lower() == ".txt" or _encoding(file, _START_BYTES) is not None


def _encoding(file: Path, most: int) -> str | None:
    import chardet  # here, since most runs read no text

    with streams.opened(file) as stream:
        return chardet.detect(
            stream.read(most + 1),  # by the extra byte it knows that a last character may be cut
            max_bytes=most,
            encoding_era=chardet.EncodingEra.MODERN_WEB,
            compat_names=False,
            no_match_encoding=None,
        )["encoding"]


def _checked(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError) as error:
        raise FeedbenchError(
            f"Unknown encoding '{encoding}'. Give --encoding one such as utf-8, utf-16 or cp1252."
        ) from error
    return encoding
