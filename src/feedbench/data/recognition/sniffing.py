"""Tells one file's format from its first bytes, since names may lie."""

import re
import zipfile
import zlib
from pathlib import Path

from feedbench.data.files import listing, streams
from feedbench.data.found import Hints
from feedbench.data.recognition import archives, refusals
from feedbench.data.text import text_files, text_folders

_HEAD_BYTES = 8192
_HDF5 = b"\x89HDF\r\n\x1a\n"
_IDX = re.compile(rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x04]")
_TRACE = re.compile(rb'"(traceEvents|schemaVersion|deviceProperties)"\s*:|"ph"\s*:\s*"[XMBE]"')
_NUMBERS = re.compile(rb"\s*[-+.]?\d[-+.,:;\deE\s]*")
_UNMARKED = ("-le", "-be")  # as in utf-16-le
_MAGIC = {
    "npy": rb"\x93NUMPY",
    "zip": rb"PK\x03\x04|PK\x05\x06",
    "pickle": rb"\x80[\x02-\x05]",
    "archive": rb"7z\xbc\xaf|Rar!\x1a|\x28\xb5\x2f\xfd",
    "image": rb"\xff\xd8\xff|\x89PNG|GIF8[79]a|RIFF....WEBP|II\*\x00|MM\x00\*|BM....\x00{4}"
    rb"|P[56]\s+(#|\d+\s+\d+\s)",
    "stand-in": rb"(?i)\s*<(!doctype html|html)|version https://git-lfs",
    "clip": rb"RIFF....WAVE|fLaC|OggS\x00|ID3[\x02-\x04]|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]",
}
# For a file whose start is damaged: its reader then says how.
_NAMES = {
    "idx": r"idx\d[-._]ubyte",
    "tfrecord": r"\.tfrec|\d-of-\d+$",
    "hdf5": r"\.(h5|hdf5)$",
    "npy": r"\.np[yz]$",
    "webdataset": r"\.(tar(\.gz)?|tgz)$",
    "trace": r"\.xplane\.pb$",
}


def format_of(file: Path, hints: Hints) -> str:
    if (kind := kind_of(file, hints)) in refusals.OF_A_FILE:
        raise refusals.of_file(file, kind)
    return kind


def kind_of(file: Path, hints: Hints) -> str:
    """A format's name, or a key of refusals.OF_A_FILE."""
    from feedbench.data.records import tfrecord

    try:
        start = head(file)
    except (zlib.error, streams.Damaged):
        return "damaged"
    if not start:
        return "empty"
    if start[257:262] == b"ustar":
        return "tar" if archives.holds_a_folder(file) else "webdataset"
    if any(start.startswith(_HDF5, offset) for offset in (0, 512, 1024, 2048, 4096)):
        from feedbench.data.arrays import hdf5

        return "torch-rnn" if hdf5.is_torch_rnn(file) else "hdf5"
    # Before the other marks, since a record starts with its length, which can be any bytes.
    if tfrecord.looks_like(file):
        return "log" if "tfevents" in file.name else "tfrecord"
    if _IDX.match(start):
        return "idx"
    for kind, magic in _MAGIC.items():
        if re.match(magic, start, re.DOTALL):
            return "npy" if kind == "zip" and _holds_arrays(file) else kind
    named = next(
        (kind for kind, name in _NAMES.items() if re.search(name, file.name.lower())), None
    )
    if not text_files.is_text(file, hints):
        return named or "unknown"
    kind = _kind_of_text(file, start, hints)
    return named if named and kind == "corpus" and "-of-" not in file.name else kind


def head(file: Path) -> bytes:
    """Unpacked. Damage further on is left for the reader, which can say what is lost."""
    stored = streams.head(file, 8 * _HEAD_BYTES)
    if stored.startswith(b"\x1f\x8b\x08"):
        return zlib.decompressobj(wbits=31).decompress(stored, _HEAD_BYTES)
    if not streams.unpacker_of(stored):
        return stored[:_HEAD_BYTES]
    with streams.opened(file) as stream:
        return stream.read(_HEAD_BYTES)


def _suffix_of(file: Path) -> str:
    return Path(text_folders.unpacked_name(file).lower()).suffix


def _holds_arrays(file: Path) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            members = archive.namelist()
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return _suffix_of(file) == ".npz"  # its reader names the damage
    return bool(members) and all(name.endswith(".npy") for name in members)


def _kind_of_text(file: Path, start: bytes, hints: Hints) -> str:
    from feedbench.data.delimited import table_kinds

    suffix = _suffix_of(file)
    if file.name.lower().endswith(listing.TRANSCRIPTS_SUFFIX):
        return "librispeech"
    if re.match(rb'(\xef\xbb\xbf)?\s*(\{\s*"|\[\s*\{)', start) or suffix in (".json", ".jsonl"):
        if re.search(rb'"(token_to_idx|idx_to_token)"', start):
            return "torch-rnn"
        return "trace" if _TRACE.search(start) else "json"
    if suffix in (".pkl", ".pickle"):  # the oldest kind is written as text
        return "pickle"
    if kind := table_kinds.kind_of(file, hints):
        return kind
    if suffix in (".csv", ".tsv"):
        return "table"
    # Small tokens are also the codes of characters, so wide text needs its mark or its name.
    is_told = suffix == ".txt" or hints.encoding
    if not is_told and text_files.text_of(file, hints, start_only=True).encoding[-3:] in _UNMARKED:
        return "unknown"
    return "numbers" if _NUMBERS.fullmatch(start) else "corpus"
