"""Decides the format of a folder that has texts, and no manifest, container or images."""

import re
from itertools import groupby
from pathlib import Path

from feedbench.data.files import choosing, listing, streams
from feedbench.data.files.choosing import SIDECAR_BYTES
from feedbench.data.files.listing import Listing
from feedbench.data.found import Hints
from feedbench.data.readers import class_files, text_lines
from feedbench.data.recognition import refusals
from feedbench.data.recognition.contents import FolderContents, FormatChoice
from feedbench.data.text import decoding
from feedbench.errors import FeedbenchError

_MOST_CLASS_FILES = 100
_A_SIDE = re.compile(r".+\.[a-z]{2}(\.txt)?|(.*[-_.])?(src|tgt|trg)([-_.].*)?")  # as in train.de
_LETTERED = re.compile(r"([^/]*a)a([^/]*)/\1b\2(/|$)")  # xaa/xab, as `split` names its parts
_FEWEST_PARAGRAPHS, _LONGEST_PARAGRAPH = 10, 20
_AS_CLASSES = "Took each file as a class. For one run of text, name a file or give --format corpus."


def choose(seen: FolderContents) -> FormatChoice | None:
    """Returns the format of a folder's texts, or None if it has none."""
    folder, hints, tables = seen.folder, seen.hints, seen.files("text-table")
    texts = [file.name for file in choosing.without_twins([*map(Path, seen.files("corpus"))])]
    structured = {format: names for format, names in seen.texts.items() if format != "corpus"}
    prose = [name for name in tables if _may_be_prose(folder.path / name)]
    is_labelled = any(text_lines.labels_of(folder.path / name, hints) for name in texts + prose)
    if (is_labelled or len(tables + texts) > 1) and prose == tables:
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
    if is_labelled:
        return FormatChoice("text-lines", folder.path)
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


def _has_paragraphs(file: Path, hints: Hints) -> bool:
    """Returns whether blank lines part a text into short runs, many of them of several lines."""
    lines = decoding.first_lines(file, hints, with_blanks=True)
    runs = [len([*run]) for is_filled, run in groupby(lines, bool) if is_filled]
    several = sum(1 < length <= _LONGEST_PARAGRAPH for length in runs)
    return several >= max(_FEWEST_PARAGRAPHS, len(runs) / 3)


def _may_be_prose(table: Path) -> bool:
    """Returns whether a table may be only sentences that all have a comma."""
    is_named_so = {".csv", ".tsv"} & {*map(str.lower, table.suffixes)}
    return not (
        is_named_so or listing.is_split(table.stem) or b"\t" in streams.unpacked_head(table)
    )
