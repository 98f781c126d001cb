"""Reads a text file for each class, with a sample on each line. Classes are in name order."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from feedbench.data.files import choosing, labels, listing, training_split
from feedbench.data.files.choosing import unpacked_name
from feedbench.data.files.labels import Labels
from feedbench.data.found import NO_HINTS, Hints, Metadata
from feedbench.data.registry import Format, Precedence
from feedbench.data.rows import TextSource
from feedbench.data.text import decoding, parsed
from feedbench.errors import FeedbenchError


def read(path: Path, hints: Hints = NO_HINTS) -> TextSource:
    """Reads a folder of classes, or one file as lines without labels."""
    files, notes = _chosen(path, hints) if path.is_dir() else ([path], [])
    are_classes = path.is_dir() and not labels.unwanted(hints)
    write = partial(_write, files, hints, are_classes)
    folder, found = parsed.parse_once(files, "class-files", hints, write, given=str(are_classes))
    return parsed.text_source(folder, found, path, notes)


def is_a_class_in_training(file: Path, hints: Hints) -> bool:
    """Returns whether the training split has a class file of this name, so it is no corpus."""
    split = training_split.find(file.parent, hints)
    try:
        return bool(split and file.name in {each.name for each in _chosen(split[0], hints)[0]})
    except FeedbenchError:
        return False


def _chosen(folder: Path, hints: Hints) -> tuple[list[Path], list[str]]:
    listed = listing.of(folder)
    texts = [file for file in choosing.texts_in(listed) if decoding.is_text(file, hints)]
    texts = [file for file in texts if not _is_about_the_others(file)]
    training = [name for name in listed.folders if listing.is_training(name)]
    if len(texts) < 2 and len(training) == 1:
        files, notes = _chosen(folder / training[0], hints)
        return files, [f"Read {training[0]}/.", *notes]
    texts = choosing.without_twins(texts)
    # One "train" or "test" among the names is a class, as beside "bus" and "plane".
    if sum(choosing.split_of(file.name) is not None for file in texts) > 1:
        texts = choosing.preferred(texts, lambda file: file.name)
    files = _largest_family(folder, texts)
    if len(files) < 2 and not (files and is_a_class_in_training(files[0], hints)):
        held = f"only {files[0].name}" if files else "no text file"
        raise FeedbenchError(
            f"{folder} needs a text file for each of two or more classes, but has {held} to train "
            "on. Give --data one file, with --format corpus if it is one run of text."
        )
    chosen = {file.name for file in files}
    others = [name for name in listed.others if name not in chosen]
    return files, [f"Passed over {listing.some(others)}."] if others else []


def _is_about_the_others(file: Path) -> bool:
    """Returns whether a file is a note. A long info.txt is a class, as beside error.txt."""
    if not choosing.ABOUT_TEXT.fullmatch(file.name):
        return False
    may_be_a_class = file.stem.lower() in ("info", "source")
    return not may_be_a_class or file.stat().st_size <= choosing.SIDECAR_BYTES


def _largest_family(folder: Path, files: list[Path]) -> list[Path]:
    """Returns the most files that share a stem (a.pos, a.neg) or a suffix (pos.txt, neg.txt)."""
    families = defaultdict(list)
    for file in files:
        name = Path(unpacked_name(file).lower())
        families["stem", name.stem].append(file)
        families["suffix", name.suffix].append(file)
    most = max(map(len, families.values()), default=0)
    largest = [family for family in families.values() if len(family) == most]
    if most > 1 and len(largest) > 1:
        sets = " or ".join(listing.some([file.name for file in each]) for each in largest[:2])
        raise FeedbenchError(
            f"The classes in {folder} could be {sets}. Give --data a folder with only one set."
        )
    return largest[0] if most > 1 else files


def _write(files: list[Path], hints: Hints, are_classes: bool, folder: Path) -> Metadata:
    names = [Path(unicodedata.normalize("NFC", unpacked_name(file))) for file in files]
    namings = [[name.stem for name in names], [name.suffix[1:] for name in names]]
    if len(names) == 1 and names[0].suffix.lower() not in ("", ".txt"):  # as in news.pos
        namings.reverse()
    naming = next((n for n in namings if len(set(n)) == len(n)), [file.name for file in files])
    texts = {
        name: decoding.text_of(f, hints) for name, f in sorted(zip(naming, files, strict=True))
    }
    counts: dict[str, int] = defaultdict(int)

    def samples() -> Iterator[str]:
        for name, text in texts.items():
            for _, line in text.lines():
                if sample := line.strip():
                    counts[name] += 1
                    yield sample

    if not parsed.write_texts(folder, samples()):
        raise FeedbenchError(f"{files[0]} has no line of text. Check the path.")
    notes = [note for text in texts.values() for note in text.notes]
    if empty := [text.file.name for name, text in texts.items() if name not in counts]:
        notes.append(f"Passed over {listing.some(empty)}, with no line of text.")
    numbers = np.repeat(np.arange(len(counts), dtype=np.int64), list(counts.values()))
    if are_classes:
        parsed.save_labels(folder, Labels(numbers, len(counts), tuple(counts)))
    else:
        parsed.save_labels(folder, Labels(np.zeros_like(numbers), None))
    encodings = sorted({text.encoding for text in texts.values()})
    return Metadata(notes=tuple(notes), details={"encoding": ", ".join(encodings)})


# No one file shows this format, so `recognition.by_texts` tells it from the whole folder.
FORMAT = Format(read=read, precedence=Precedence.TEXT)
