"""Chooses the files of a folder that make up the training set, by what their names say."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from feedbench.data.files import listing
from feedbench.data.files.listing import Listing
from feedbench.errors import FeedbenchError, first_few

T = TypeVar("T")
_NOT_TEXT = re.compile(r"(?i)notes(\.txt)?|.*\.jsonl?")
PAPERWORK = re.compile(
    r"(.*[-_. ])?(readme|licen[cs]e|copying|changelog|makefile|(md5|sha\d*|check)sums?)([-_. ].*)?"
    r"|(notice|citation|authors|credits|requirements)(\.txt)?|~\$.*|.*~"
    r"|.*\.(md|rst|pdf|html?|xml|ya?ml|toml|ini|cfg|log|py|ipynb|sh|lua|md5|sha\d*|part|bak|lock)",
    re.IGNORECASE,
)
ABOUT_TEXT = re.compile(r"(?i)(labels?|classes|vocab(ulary)?|alphabet|notes|info|source)(\.txt)?")
SIDECAR_BYTES = 4096  # so little text may be only a list of classes, or a note
PACKED = r"(\.(gz|gzip|bz2|xz|zstd?|zlib|zz))?"
SAMPLE_WORDS = frozenset(
    {"x", "xs", "image", "images", "img", "imgs", "data", "inputs", "input", "features", "pixels"}
    | {"samples"}
)
LABEL_WORDS = frozenset({"y", "ys", "label", "labels", "lbl", "lbls", "target", "targets"})
CLASS_WORDS = frozenset({"class", "classes", "cls", "category"})  # labels, or a list of names
_SPLITS = {
    **dict.fromkeys(("train", "training", "trainset", "trainval"), "train"),
    **dict.fromkeys(("test", "testing", "testset"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("valset", "validset", "devset", "holdout", "heldout"), "validation"),
}
_JOINED = re.compile(r"([xy]?)(train|test|valid|val)(x|y|data|images|labels)?")


def words(name: str) -> list[str]:
    """Splits a name into words in lower case, so that `Xtrain_07` gives x, train and 07."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower().replace("t10k", "test")
    found: list[str] = []
    for word in re.findall(r"\d+|[^\W\d_]+", spaced):
        found += filter(None, joined.groups()) if (joined := _JOINED.fullmatch(word)) else [word]
    return [_SPLITS.get(word, word) for word in found]


def split_of(name: str) -> str | None:
    """Returns the last split that a name mentions, so train_test.h5/test/x is a test set."""
    return next((word for word in reversed(words(name)) if word in _SPLITS.values()), None)


def is_named_as_labels(name: str) -> bool:
    return not PAPERWORK.fullmatch(name) and bool({*words(name)} & {*LABEL_WORDS, "annotations"})


def preferred(items: Sequence[T], name: Callable[[T], str]) -> list[T]:
    """Returns the training set, or else what is in no named split, or else everything."""
    splits = [split_of(name(item)) for item in items]
    for wanted in ("train", None):
        if wanted in splits:
            return [item for item, split in zip(items, splits, strict=True) if split == wanted]
    return list(items)


def candidates(path: Path, accept: Callable[[Path], bool], kind: str) -> list[Path]:
    """Returns the file itself, or the accepted files of the folder or of its train/."""
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises where permission is lacking)
        return [path]
    inner = [each for each in _entries(path) if words(each.name) == ["train"] and each.is_dir()]
    for folder in (*inner, path):
        if files := files_in(folder, accept):
            return files
    raise FeedbenchError(f"{path} holds no {kind}. Give --data such a file, or its folder.")


def files_in(folder: Path, accept: Callable[[Path], bool]) -> list[Path]:
    """Returns a folder's accepted files in natural order, without compressed twins."""
    files = [each for each in _entries(folder) if not os.path.isdir(each) and accept(each)]  # noqa: PTH112
    return without_twins(files, _spelling)


def shards(path: Path, accept: Callable[[Path], bool], kind: str) -> tuple[list[Path], list[str]]:
    """Returns every file of the training set, and notes on the choice."""
    chosen, notes = training_set(candidates(path, accept, kind), lambda file: file.name, path)
    return chosen, folder_notes(path, chosen[0]) + notes


def training_set(
    files: Sequence[T], name: Callable[[T], str], origin: object
) -> tuple[list[T], list[str]]:
    """Returns the files that `preferred` does if they are of one set, and notes on the choice."""
    chosen, notes = preferred(files, name), []
    if len({split_of(name(file)) for file in chosen}) > 1:
        raise FeedbenchError(
            f"{origin} holds several sets and none for training ({some(map(name, chosen))}). "
            "Give --data one file, or a folder with one set."
        )
    if others := sorted(map(name, set(files) - set(chosen))):
        notes.append(f"Read {some(map(name, chosen))}, and passed over {some(others)}.")
    total = re.search(r"\d-of-(\d+)", name(chosen[0]))
    if total and len(chosen) < int(total[1]):
        notes.append(f"Read {len(chosen):,} of the {int(total[1]):,} shards that the names count.")
    return chosen, notes


def folder_notes(path: Path, file: Path) -> list[str]:
    return [] if path in (file, file.parent) else [f"Read only the folder {file.parent.name}/."]


def some(names: Iterable[str], most: int = 6) -> str:
    return first_few(list(names), most)


def _entries(folder: Path) -> list[Path]:
    try:
        visible = [each for each in folder.iterdir() if not each.name.startswith(".")]
    except OSError as error:
        raise listing.unlistable(folder, error) from error
    return sorted(visible, key=lambda each: in_natural_order(each.name))


def in_natural_order(name: str) -> str:
    """Returns a key by which shard-2 sorts before shard-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), name)


def _spelling(name: str) -> str:
    return re.sub(r"[-._]", "-", name.lower())


def texts_in(folder: Listing) -> list[Path]:
    """Returns a folder's files in order, without hidden ones, images, clips and paperwork."""
    names = (name for name in folder.others if not PAPERWORK.fullmatch(name))
    names = (name for name in names if not _NOT_TEXT.fullmatch(name))
    # A link that leads nowhere is kept, so that reading it says so. A pipe would wait for ever.
    return [file for name in names if (file := folder.path / name).is_file() or not file.exists()]


def unpacked_name(file: Path) -> str:
    """Returns a file's name without the suffix of its compression."""
    return re.sub(f"(?i){PACKED}$", "", re.sub(r"(?i)\.tgz$", ".tar", file.name))


def without_twins(files: list[Path], spelling: Callable[[str], str] = str) -> list[Path]:
    """Returns the files, less each compressed one that is also among them unpacked."""
    plain = {spelling(file.name) for file in files if unpacked_name(file) == file.name}
    return [
        file
        for file in files
        if (name := unpacked_name(file)) == file.name or spelling(name) not in plain
    ]


def one_file(
    path: Path, what: str, tests: Sequence[Callable[[Path], bool]], stems: Sequence[str] = ()
) -> tuple[Path, list[str]]:
    """Returns `path`, or the file in it that passes the first test that any does, with notes.

    A training set wins, and after it a file with one of `stems`.
    """
    if not path.is_dir():
        return path, []
    listed = listing.of(path)
    passing = (list(filter(test, texts_in(listed))) for test in tests)
    files = without_twins(next(filter(None, passing), []))
    training = [name for name in listed.folders if listing.is_training(name)]
    if not files and len(training) == 1:
        file, notes = one_file(path / training[0], what, tests, stems)
        return file, [f"Read {training[0]}/.", *notes]
    if not files:
        raise FeedbenchError(f"{path} holds no {what}. Give --data the file, or check --format.")
    by_stem = (
        [file for file in files if Path(unpacked_name(file)).stem.lower() == stem]
        for stem in ("train", *stems)
    )
    best = next(filter(None, by_stem), None) or preferred(files, lambda file: file.name)
    if len(best) > 1:
        raise FeedbenchError(
            f"{path} holds more than one {what}: {listing.some([file.name for file in best])}. "
            "Give --data the one to read."
        )
    others = [file.name for file in files if file != best[0]]
    note = f"Read {best[0].name}, and passed over {listing.some(others)}."
    return best[0], [note] if others else []
