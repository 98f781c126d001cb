"""Reads torch-rnn's corpus: tokens from 1 in an .h5, and their vocabulary in a .json."""

import json
import re
from pathlib import Path

from feedbench.data import limits
from feedbench.data.files import choosing, streams
from feedbench.data.found import NO_HINTS, BadSample, Hints, Metadata
from feedbench.data.readers import hdf5
from feedbench.data.registry import Format, Precedence, SniffedFile
from feedbench.data.source import Corpus
from feedbench.data.stored import Rows, blocks
from feedbench.errors import FeedbenchError


def read(path: Path, hints: Hints = NO_HINTS) -> Corpus:
    """Reads the corpus that either file, or their folder, belongs to."""
    file, vocabulary_file = _pair(path)
    vocabulary = _vocabulary(vocabulary_file)
    splits = {each.key: each for each in hdf5.list_arrays(file)}
    key = (hints.sample_key or "train").strip("/")
    if (split := splits.get(key)) is None or len(split.shape) != 1 or split.dtype.kind not in "iu":
        raise FeedbenchError(
            f"{file} has no run of tokens at /{key}; it holds {choosing.some(splits) or 'nothing'}."
            " Choose one with --sample-key, or make the file with torch-rnn's preprocess.py."
        )
    split.require_readable()
    tokens = split.joined([split], ())
    try:
        _require_known(tokens, len(vocabulary), str(split), vocabulary_file)
    except BadSample as error:  # a corpus has no samples to leave out
        where, cause = error.bad
        raise FeedbenchError(f"Cannot read {where}: {cause}. Make the file again.") from error
    tokens.release()
    counts = {name: each.shape[0] for name, each in splits.items() if len(each.shape) == 1}
    details = {
        "key": key,
        "dtype": split.dtype.name,
        "tokens": counts,
        "total_tokens": sum(counts.values()),
        **split.layout(),
    }
    note = f"Read /{key} of {file.name}, with the vocabulary in {vocabulary_file.name}."
    return Corpus(
        tokens=tokens,
        classes=len(vocabulary),
        first=1,
        origin=str(path),
        found=Metadata("torch-rnn", vocabulary, notes=(note,), details=details),
    )


def _pair(path: Path) -> tuple[Path, Path]:
    if _is_json(path):
        streams.head(path, 0)  # which names a missing file
        return _partner(path, choosing.files_in(path.parent, _holds_tokens), ".h5"), path
    file, *others = choosing.candidates(path, _holds_tokens, ".h5 file from torch-rnn")
    if others:
        names = choosing.some(each.name for each in (file, *others))
        raise FeedbenchError(f"{path} holds several corpora ({names}). Give --data one of them.")
    streams.head(file, 0)
    return file, _partner(file, choosing.files_in(file.parent, _is_json), ".json")


def _partner(file: Path, beside: list[Path], suffix: str) -> Path:
    """Returns the file of the same stem among `beside`, or else the only one."""
    likely = [each for each in beside if each.stem.lower() == file.stem.lower()] or beside
    if len(likely) != 1:
        raise FeedbenchError(
            f"{file} needs the {suffix} that torch-rnn wrote with it. "
            f"Put it in the same folder, as {file.stem}{suffix}."
        )
    return likely[0]


def _is_json(file: Path) -> bool:
    return file.suffix.lower() == ".json"


def _holds_tokens(file: Path) -> bool:
    return hdf5.FORMAT.is_named_so(file) and _has_runs_of_tokens(file)


def _has_runs_of_tokens(file: Path) -> bool:
    """Returns whether it has a run of whole numbers at /train, and at most /val and /test too."""
    try:
        arrays = hdf5.list_arrays(file)
    except FeedbenchError:
        return False
    are_runs = all(len(each.shape) == 1 and each.dtype.kind in "iu" for each in arrays)
    return are_runs and {"train"} <= {each.key for each in arrays} <= {"train", "val", "test"}


def _vocabulary(file: Path) -> tuple[str, ...]:
    try:
        tables = json.loads(streams.head(file, limits.RECORD_BYTES))
        if "idx_to_token" in tables:
            tokens = {int(number): token for number, token in tables["idx_to_token"].items()}
        else:
            tokens = {int(number): token for token, number in tables["token_to_idx"].items()}
        return tuple(str(tokens[number]) for number in range(1, max(1, len(tokens)) + 1))
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise FeedbenchError(
            f"{file} is not torch-rnn's vocabulary, which is JSON whose idx_to_token numbers the "
            "tokens from 1. Make it again with preprocess.py."
        ) from error


def _require_known(tokens: Rows, count: int, name: str, vocabulary_file: Path) -> None:
    done = 0
    for block in blocks(tokens):
        if int(block.min()) < 1 or int(block.max()) > count:
            at = int(((block < 1) | (block > count)).argmax())
            raise FeedbenchError(
                f"Token {done + at:,} of {name} is {block[at]}, but {vocabulary_file.name} numbers "
                f"its tokens from 1 to {count:,}. Use two files from one run of preprocess.py."
            )
        done += len(block)


def _matches_bytes(file: SniffedFile) -> bool:
    return hdf5.has_signature(file) and _has_runs_of_tokens(file.path)


def _is_vocabulary(file: SniffedFile) -> bool:
    return file.is_json and bool(re.search(rb'"(token_to_idx|idx_to_token)"', file.start))


FORMAT = Format(
    read=read,
    precedence=Precedence.CONTAINER,
    matches_bytes=_matches_bytes,
    matches_text=_is_vocabulary,
    splits_share_numbers=True,
)
