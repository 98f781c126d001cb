"""Words the errors for a path that holds no data, or that could be read in several ways."""

from collections.abc import Mapping, Sequence
from itertools import islice
from pathlib import Path

from feedbench import names
from feedbench.data import limits
from feedbench.data.files.listing import Listing, some
from feedbench.errors import FeedbenchError

_KNOWN = f"The formats are {', '.join(names.FORMATS)}; --format names one."
_BINARY = "For raw shards of tokens, give --format tokens and --token-bits."
_OF_A_FILE = {
    "damaged": "is compressed, and damaged at its start. Download it again.",
    "zip": "is a zip archive. Unpack it, and name the folder. (A PyTorch .pt file is one too, "
    "with a pickle inside: save its arrays with numpy.savez.)",
    "tar": "is an archive of folders. Unpack it, and name the folder; or, if it is a shard "
    "with no labels, give --format webdataset.",
    "archive": "is an archive of a kind that is not read. Unpack it, and name what it held.",
    "pickle": "is a pickle, which could run any code, so it is never loaded. "
    "Save its arrays with numpy.savez.",
    "stand-in": "is a web page or a Git LFS pointer, not the data itself. Download it again.",
    "table": "is a table, but of no pixels, labelled text or files nearby. For text, name its "
    f"columns with --format text-table, --sample-key and --label-key. {_KNOWN}",
    "wide": f"has a line of over {limits.COLUMNS:,} cells or {limits.RECORD_BYTES:,} bytes, the "
    "limits for a table. Save such rows with numpy.save; or, if it is one long text, give "
    "--format corpus.",
    "numbers": "holds only numbers, in no table of pixels. Save them with numpy.save; or, to read "
    "them as characters, give --format corpus.",
    "json": f"is one JSON document. Export its samples as JSON Lines, one on a line. {_KNOWN}",
    "empty": "is empty. Check the path, or download it again.",
    "image": "is a single image. Name the folder that holds the images.",
    "clip": "is a single clip. Name the folder that holds the clips, or their table.",
    "trace": "is a profiler trace, not training data. Read it with `feedbench trace`.",
    "log": "is a TensorBoard log, not training data. Name the data itself.",
    "unknown": f"is in no known format. {_BINARY} {_KNOWN}",
}
_OF_A_FOLDER = {
    "trace": "holds profiler traces, not training data. Read them with `feedbench trace`.",
    "image": "holds images with no suffix that marks them as such. Give them one, such as .jpg.",
    "clip": "holds clips with no suffix that marks them as such. Give them one, such as .wav.",
}


class NoData(FeedbenchError):
    """Is raised for a path with no data, though a folder beside it may have some."""


def of_file(file: Path, kind: str) -> NoData:
    return NoData(f"{file} {_OF_A_FILE[kind]}")


def of_folder(folder: Listing, kinds: Mapping[str, Sequence[str]]) -> NoData:
    """Returns the error for a folder with no data. `kinds` has its files of each kind."""
    for kind, text in _OF_A_FOLDER.items():
        if kind in kinds:
            return NoData(f"{folder.path} {text}")
    for kind in _OF_A_FILE:
        if kind in kinds and kind != "unknown":
            return of_file(folder.path / kinds[kind][0], kind)
    held = [*(f"{name}/" for name in folder.folders), *islice(folder.others, 3)]
    if not held:
        return NoData(f"{folder.path} is empty, but for any hidden files. Check the path.")
    shown = some(held, len(folder.folders) + len(folder.others))
    way = f"{_BINARY} {_KNOWN}" if "unknown" in kinds else _KNOWN
    return NoData(f"{folder.path} holds nothing in a known format: {shown}. {way}")


def ambiguous(folder: Listing, rivals: Mapping[str, Sequence[str]]) -> FeedbenchError:
    """Returns the error for rival formats. `rivals` has the files or folders in each."""
    held = ", ".join(f"{kind} ({some(where)})" for kind, where in rivals.items())
    other = "give its format with --format" if len(rivals) > 1 else "match shards with a pattern"
    way = f"Name one of them, or {other}"
    return FeedbenchError(f"{folder.path} could be read in several ways: {held}. {way}.")
