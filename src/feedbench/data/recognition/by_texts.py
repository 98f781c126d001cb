"""Decides the format of a folder that has texts, and no manifest, container or images."""

import re
from itertools import groupby, islice
from pathlib import Path

from feedbench.data.delimited import columns
from feedbench.data.files import choosing, labels, listing, streams
from feedbench.data.files.choosing import SIDECAR_BYTES
from feedbench.data.files.listing import Listing
from feedbench.data.found import Hints
from feedbench.data.readers import class_files
from feedbench.data.recognition import refusals
from feedbench.data.recognition.contents import FolderContents, FormatChoice
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError

_MOST_CLASS_FILES, _LINES_SEEN, _FEWEST_LABELS = 100, 1000, 4
_A_SIDE = re.compile(r".+\.[a-z]{2}(\.txt)?|(.*[-_.])?(src|tgt|trg)([-_.].*)?")  # as in train.de
_LETTERED = re.compile(r"([^/]*a)a([^/]*)/\1b\2(/|$)")  # xaa/xab, as `split` names its parts
_FEWEST_PARAGRAPHS, _LONGEST_PARAGRAPH = 10, 20
_AS_CLASSES = "Took each file as a class. For one run of text, name a file or give --format corpus."


def choose(seen: FolderContents) -> FormatChoice | None:
    """Returns the format of a folder's texts, or None if it has none."""
    folder, hints, tables = seen.folder, seen.hints, seen.files("text-table")
    texts = [file.name for file in choosing.without_twins([*map(Path, seen.files("corpus"))])]
    structured = {format: names for format, names in seen.texts.items() if format != "corpus"}
    if len(tables + texts) > 1 and all(_may_be_prose(folder.path / name) for name in tables):
        texts = sorted(structured.pop("text-table", []) + texts)
    bound = min(SIDECAR_BYTES, max(map(seen.size, seen.text_files), default=0) / 100)
    large = [name for name in texts if seen.size(name) >= bound]
    rivals = {f: names for f, names in structured.items() if max(map(seen.size, names)) >= bound}
    if rivals:
        if large:
            rivals["class-files" if len(large) > 1 else "corpus"] = large
        if len(rivals) > 1:
            raise refusals.ambiguous(folder, rivals)
        return FormatChoice(next(iter(rivals)), folder.path)
    if texts:
        _require_no_labels(seen, texts)
    if len(texts) == 1 and class_files.is_a_class_in_training(folder.path / texts[0], hints):
        return FormatChoice("class-files", folder.path)
    if len(texts) <= 1:
        return FormatChoice("corpus", folder.path / texts[0]) if texts else None
    splits = [stem for name in texts if listing.is_split(stem := Path(name).stem)]
    if len(splits) > 1 and sum(map(listing.is_training, splits)) <= 1:
        return FormatChoice("corpus", folder.path)
    if len(large) == 1:  # the small ones may be rare classes, or notes on a long text
        raise refusals.ambiguous(folder, {"corpus": large, "class-files": texts})
    if doubt := _why_not_classes(folder, texts, hints):
        raise FeedbenchError(
            f"{doubt}; or, if each is a class with a sample on each line, give "
            "--format class-files."
        )
    return FormatChoice("class-files", folder.path, (_AS_CLASSES,))


def _why_not_classes(folder: Listing, texts: list[str], hints: Hints) -> str | None:
    """Returns what else several texts look like, and what to do if they are that."""
    if (count := len(folder.others)) > _MOST_CLASS_FILES:
        return f"{folder.path} holds {count:,} files of text. Join them in a CSV of text and label"
    stem, *other_stems = {re.sub(r"\d+", "", name) for name in texts}
    are_numbered = not other_stems and not choosing.CLASS_WORDS & {*choosing.words(stem)}
    shown = listing.some(texts)
    if are_numbered or _LETTERED.match("/".join(sorted(texts))):
        return (
            f"The names of the texts in {folder.path} differ only by a number or a letter "
            f"({shown}), as those of shards or samples do. Join them into one text or a CSV of "
            "text and label"
        )
    if all(_A_SIDE.fullmatch(choosing.unpacked_name(Path(name))) for name in texts):
        return (
            f"The texts in {folder.path} are named as the sides of a translation ({shown}), "
            "which is not read. Name one of them"
        )
    if all(_has_paragraphs(folder.path / name, hints) for name in texts):
        return (
            f"The texts in {folder.path} run on in paragraphs, as books do ({shown}). "
            "Name one of them, or join them into one"
        )
    return None


def _require_no_labels(seen: FolderContents, texts: list[str]) -> None:
    """Refuses a file with a label on each line, which is neither a class nor a note."""
    arrays = [*seen.doubtful.get("npy", ()), *seen.doubtful.get("hdf5", ())]
    lists = [*texts, *seen.files("numbers", "table"), *seen.doubtful.get("corpus", ())]
    for name in [*lists, *filter(choosing.is_named_as_labels, arrays)]:
        file = seen.folder.path / name
        if name in arrays or (texts != [name] and _lists_labels(file, texts, seen.hints)):
            raise FeedbenchError(
                f"{file} seems to hold the labels of the texts beside it, and "
                "labels in a file of their own are not read. Join them in a CSV of text and "
                "label; or, if they are no labels, give --format class-files or --format corpus."
            )


def _lists_labels(file: Path, texts: list[str], hints: Hints) -> bool:
    is_named_so = choosing.is_named_as_labels(file.name)
    if is_named_so and file.name in texts:
        return True
    lines = _first_lines(file, hints)
    if is_named_so and lines:  # a list of the classes names each once
        return labels.often_repeat(lines) or columns.holds_numbers(lines)
    if len(lines) < _FEWEST_LABELS or not labels.often_repeat(lines):
        return False
    if all(len(line.split()) == 1 for line in lines) and not columns.holds_words(lines):
        return True
    others = (_first_lines(file.with_name(name), hints) for name in texts)
    return any(len(each) == len(lines) and not labels.often_repeat(each) for each in others)


def _has_paragraphs(file: Path, hints: Hints) -> bool:
    """Returns whether blank lines part a text into short runs, many of them of several lines."""
    runs = [len([*run]) for is_filled, run in groupby(_start(file, hints), bool) if is_filled]
    several = sum(1 < length <= _LONGEST_PARAGRAPH for length in runs)
    return several >= max(_FEWEST_PARAGRAPHS, len(runs) / 3)


def _first_lines(file: Path, hints: Hints) -> list[str]:
    return [*filter(None, _start(file, hints))]


def _start(file: Path, hints: Hints) -> list[str]:
    try:
        first = islice(decoding.text_of(file, hints, start_only=True).lines(), _LINES_SEEN)
        return [line.strip() for _, line in first]
    except decoding.LongLine:
        return []


def _may_be_prose(table: Path) -> bool:
    """Returns whether a table may be only sentences that all have a comma."""
    is_named_so = {".csv", ".tsv"} & {*map(str.lower, table.suffixes)}
    return not (
        is_named_so or listing.is_split(table.stem) or b"\t" in streams.unpacked_head(table)
    )
