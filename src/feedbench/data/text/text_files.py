"""Text as people save it. Only LF, CRLF and CR end a line, and each is read as LF."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from feedbench.data import limits
from feedbench.data.files import streams
from feedbench.data.found import NO_HINTS, Hints
from feedbench.errors import FeedbenchError, plural

_BLOCK = 1 << 20
_START_BYTES = 1 << 16
CONTROLS = bytes([*range(8), *range(14, 26), *range(28, 32)])
_LENIENT = "feedbench.windows-1252"
# UTF-32's mark begins with UTF-16's.
_MARKS = {
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}


class _NotText(FeedbenchError):
    pass


@dataclass(frozen=True)
class Text:
    file: Path
    encoding: str
    errors: str = "strict"
    notes: tuple[str, ...] = ()

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each with its number from 1, and with its line end."""
        number, most = 0, limits.RECORD_BYTES
        with self._opened() as stream:
            while line := stream.readline(most + 1):
                number += 1
                if len(line) > most:
                    raise FeedbenchError(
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


def text_of(file: Path, hints: Hints, *, start_only: bool = False) -> Text:
    """It reads the whole file, since the one byte that is not UTF-8 may be the last."""
    if hints.encoding:
        return Text(file, _checked(hints.encoding))
    with streams.opened(file) as stream:
        start = stream.read(_START_BYTES)
    for encoding, marks in _MARKS.items():
        if start.startswith(marks):
            return Text(file, encoding)
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 + 10 * min(even, odd):  # the zeros of Latin letters
        return Text(file, "utf-16-be" if even > odd else "utf-16-le")
    if len(start) - len(start.translate(None, CONTROLS)) > 2 + len(start) / 100:
        raise _NotText(
            f"{file} is not text: it is full of control characters. Check --data and --format, "
            "or name its encoding with --encoding."
        )
    return Text(file, "utf-8", _LENIENT) if start_only else _utf8_or_western(file)


def is_text(file: Path) -> bool:
    try:
        text_of(file, NO_HINTS, start_only=True)
    except _NotText:
        return False
    return True


def _utf8_or_western(file: Path) -> Text:
    decoder = codecs.getincrementaldecoder("utf-8")
    keeping, dropping = decoder("surrogateescape"), decoder("ignore")
    size = strays = multibyte = 0
    with streams.opened(file) as stream:
        while block := stream.read(_BLOCK):
            valid = dropping.decode(block)
            size += len(block)
            strays += len(keeping.decode(block)) - len(valid)
            multibyte += len(valid) - len(valid.encode("ascii", "ignore"))
    if not (strays := strays + len(keeping.decode(b"", final=True))):
        return Text(file, "utf-8")
    if multibyte >= strays:
        note = f"{file.name} is UTF-8 but for {plural(strays, 'byte')}, read as Windows-1252."
        return Text(file, "utf-8", _LENIENT, (note,))
    if strays > 100 + size / 4:
        raise FeedbenchError(
            f"{file} is not UTF-8, and too little of it is ASCII for Windows-1252. "
            "Name its encoding, as in --encoding cp1251."
        )
    note = f"{file.name} is not UTF-8, so it was read as Windows-1252; --encoding names another."
    return Text(file, "windows-1252", _LENIENT, (note,))


def _checked(encoding: str) -> str:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, ValueError) as error:
        raise FeedbenchError(
            f"Unknown encoding '{encoding}'. Give --encoding one such as utf-8, utf-16 or cp1252."
        ) from error
    return encoding


def _as_windows_does(error: UnicodeError) -> tuple[str, int]:
    """Windows reads the five bytes that its code page leaves undefined as control characters."""
    assert isinstance(error, UnicodeDecodeError)
    byte = error.object[error.start : error.start + 1]
    return byte.decode("cp1252", "ignore") or byte.decode("latin-1"), error.start + 1


codecs.register_error(_LENIENT, _as_windows_does)
