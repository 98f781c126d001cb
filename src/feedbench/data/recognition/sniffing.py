"""Tells one file's format from its first bytes, since names may lie."""

import re
import zlib
from collections.abc import Callable
from pathlib import Path

from feedbench import names
from feedbench.data import registry
from feedbench.data.files import streams
from feedbench.data.found import Hints
from feedbench.data.records import tfrecord_file
from feedbench.data.registry import Format, Precedence, SniffedFile
from feedbench.data.text import decoding

_TRACE = re.compile(rb'"(traceEvents|schemaVersion|deviceProperties)"\s*:|"ph"\s*:\s*"[XMBE]"')
_NUMBERS = re.compile(rb"\s*[-+.]?\d[-+.,:;\deE\s]*")
_UNMARKED = ("-le", "-be")  # as in utf-16-le
_NOT_DATA = {
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "pickle": rb"\x80[\x02-\x05]",
    "archive": rb"7z\xbc\xaf|Rar!\x1a",
    "image": rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\x00|MM\x00\*|BM....\x00{4}"
    rb"|P[56]\s+(#|\d+\s+\d+\s)",
    "stand-in": rb"(?i)\s*<(!doctype html|html)|version https://git-lfs",
    "clip": rb"RIFF....WAVE|fLaC|OggS\x00|ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}


def kind_of(path: Path, hints: Hints, is_alone: bool = True) -> str:
    """Returns the name of a file's format, or else a kind that `refusals.of_file` explains."""
    try:
        file = SniffedFile(path, streams.unpacked_head(path), hints)
    except (zlib.error, streams.Damaged):
        return "damaged"
    if not file.start:
        return "empty"
    # The formats come first, since a record starts with its length, which can be any bytes.
    claimed = _first(lambda each: each.matches_bytes and each.matches_bytes(file))
    if kind := claimed or _binary_kind(file):
        return kind
    name = path.name.lower()
    named = _first(lambda each: each.sure_name and re.search(each.sure_name, name))
    named = named or ("trace" if name.endswith(".xplane.pb") else None)
    if not decoding.is_text(path, hints):
        return named or "unknown"
    if file.is_json and _TRACE.search(file.start):
        return "trace"
    kind = _first(lambda each: each.matches_text and each.matches_text(file)) or _text_kind(file)
    if is_alone and kind not in registry.of_precedence(Precedence.MANIFEST):
        kind = _first(lambda each: each.matches_alone and each.matches_alone(file)) or kind
    return named if named and kind == "corpus" and "-of-" not in path.name else kind


def _first(claims: Callable[[Format], object]) -> str | None:
    """Returns the last-listed format that claims a file, so a new one can refine an older one."""
    return next((name for name in reversed(names.FORMATS) if claims(registry.load(name))), None)


def _binary_kind(file: SniffedFile) -> str | None:
    """Returns what a file is that no format claims, if its first bytes tell."""
    if file.is_tar:
        return "tar"
    if tfrecord_file.is_named_as_a_log(file.path) and tfrecord_file.starts_with_a_record(file.path):
        return "log"
    return next((k for k, mark in _NOT_DATA.items() if re.match(mark, file.start, re.DOTALL)), None)


def _text_kind(file: SniffedFile) -> str:
    """Returns what a text is that no format claims. It is a corpus if it is nothing else."""
    if file.is_json:
        return "json"
    if file.is_text_pickle:
        return "pickle"
    if file.table_kind == "wide":
        return "wide"
    if file.suffix in (".csv", ".tsv"):
        return "table"
    # Small tokens are also the codes of characters, so wide text needs its mark or its name.
    if file.suffix != ".txt" and not file.hints.encoding:
        text = decoding.text_of(file.path, file.hints, start_only=True)
        if text.encoding.endswith(_UNMARKED):
            return "unknown"
    return "numbers" if _NUMBERS.fullmatch(file.start) else "corpus"
