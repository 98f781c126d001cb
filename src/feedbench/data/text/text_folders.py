"""Which of a folder's text files to read."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from feedbench.data.files import choosing, listing
from feedbench.data.files.listing import Listing
from feedbench.errors import FeedbenchError

_NOT_TEXT = re.compile(r"(?i)notes(\.txt)?|.*\.jsonl?")


def files_in(folder: Listing) -> list[Path]:
    """In order, without hidden files, images, clips and paperwork."""
    names = (name for name in folder.others if not choosing.PAPERWORK.fullmatch(name))
    names = (name for name in names if not _NOT_TEXT.fullmatch(name))
    # A link that leads nowhere is kept, so that reading it says so. A pipe would wait for ever.
    return [file for name in names if (file := folder.path / name).is_file() or not file.exists()]


def unpacked_name(file: Path) -> str:
    return re.sub(r"\.(gz|bz2|xz)$", "", file.name, flags=re.IGNORECASE)


def without_twins(files: list[Path]) -> list[Path]:
    """Without a compressed file that is also here unpacked."""
    names = {file.name for file in files}
    return [
        file for file in files if (name := unpacked_name(file)) == file.name or name not in names
    ]


def one_file(
    path: Path, what: str, tests: Sequence[Callable[[Path], bool]], preferred: Sequence[str] = ()
) -> tuple[Path, list[str]]:
    """`path`, or a file in it that passes the first test that any does. Training sets win."""
    if not path.is_dir():
        return path, []
    listed = listing.of(path)
    passing = (list(filter(test, files_in(listed))) for test in tests)
    files = without_twins(next(filter(None, passing), []))
    training = [name for name in listed.folders if listing.is_training(name)]
    if not files and len(training) == 1:
        file, notes = one_file(path / training[0], what, tests, preferred)
        return file, [f"Read {training[0]}/.", *notes]
    if not files:
        raise FeedbenchError(f"{path} holds no {what}. Give --data the file, or check --format.")
    by_stem = (
        [file for file in files if Path(unpacked_name(file)).stem.lower() == stem]
        for stem in ("train", *preferred)
    )
    best = next(filter(None, by_stem), None) or choosing.preferred(files, lambda file: file.name)
    if len(best) > 1:
        raise FeedbenchError(
            f"{path} holds more than one {what}: {listing.some([file.name for file in best])}. "
            "Give --data the one to read."
        )
    others = [file.name for file in files if file != best[0]]
    note = f"Read {best[0].name}, and passed over {listing.some(others)}."
    return best[0], [note] if others else []
