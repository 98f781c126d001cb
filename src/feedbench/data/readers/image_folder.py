"""Reads images or clips in class folders, numbered in the order of their names, or in one folder.

Where a table beside them has their labels, it hands over to that table's reader.
"""

import re
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np

from feedbench.data import clip_lists, image_checks, image_labels, registry, split_lists
from feedbench.data.encoded import FileSource
from feedbench.data.files import labels, listing
from feedbench.data.files.labels import Labels
from feedbench.data.files.listing import FEW_IMAGES, Listing, some
from feedbench.data.files.walking import Walk
from feedbench.data.found import NO_HINTS, Hints, Metadata
from feedbench.data.readers import file_table
from feedbench.data.registry import Format, Precedence
from feedbench.errors import FeedbenchError
from feedbench.units import plural

CLASS_FOLDERS, FLAT = "class-folders", "image-folder"
_FLAT = {"images": FLAT, "clips": "audio-folder"}
_SET_ASIDE = re.compile("_.+_")  # as _background_noise_ is
_FOLDERS_PEEKED = 32


def read(path: Path, hints: Hints = NO_HINTS) -> FileSource:
    if not path.is_dir():
        raise FeedbenchError(f"{path} is not a folder. Name the folder that holds the files.")
    return read_listed(listing.of(path), hints)


def read_listed(top: Listing, hints: Hints = NO_HINTS) -> FileSource:
    """Reads the images or clips in a folder that the caller has already listed."""
    kind = _kind(top, hints)
    is_flat = hints.format == _FLAT[kind]
    walk = Walk(top, kind, are_classes=hints.format == CLASS_FOLDERS, keeps_masks=is_flat)
    classes, notes = _gather(walk, hints)
    left_out, has_keys = list(walk.masks), hints.sample_key or hints.label_key
    if hints.format is None:
        if image_checks.are_parts(classes):
            notes.append(f"Read {some([*classes])} as parts of one set, and not as classes.")
            classes = {}
        image_checks.require_classes(walk.root.path, walk.paths, classes, walk.other_files)
        if hints.sample_key or not labels.unwanted(hints):
            if table := image_labels.table_of_labels(walk, classes, hints, left_out):
                source = replace(file_table.read_under(*table, hints), origin=str(top.path))
                rest = len(walk.paths) - len(source)
                notes = [f"Passed over {plural(rest, kind[:-1])} that the table leaves out."]
                return replace(source, found=source.found.noting(notes * (rest > 0)))
            if len(classes) <= 1 and (listed := _by_metadata(walk.root.path, hints)):
                return replace(listed, found=listed.found.noting(walk.route()))
            left_out += image_labels.annotations(walk, classes, [*left_out]) if not has_keys else []
    if hints.sample_key or (hints.label_key and not labels.unwanted(hints)):
        raise FeedbenchError(
            f"The {kind} in {top.path} take their labels from their folders, and have no keys. "
            "Leave out --sample-key and --label-key, or name their table."
        )
    if left_out:
        shown = some([str(each.relative_to(top.path)) + "/" * each.is_dir() for each in left_out])
        notes.append(f"Left out the masks, boxes, captions or other notes on the {kind}: {shown}.")
    if walk.masks and hints.format is None and len(classes) > 1:  # they may be cities or patients
        notes.append(f"Read no labels; --format {CLASS_FOLDERS} takes the folders as classes.")
    if is_flat or has_keys or (walk.masks and hints.format is None):
        classes = {}
    paths, counts = walk.paths.settled(), list(classes.values()) or [len(walk.paths)]
    numbers = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
    found = Metadata(
        format=CLASS_FOLDERS if classes else _FLAT[kind],
        notes=(*walk.route(), *notes, *walk.notes()),
        details={} if walk.root is top else {"folder": str(walk.root.path)},
    )
    given = Labels(numbers, len(classes) or None, tuple(classes))
    source = clip_lists.labelled_files(paths, given, kind == "clips", str(top.path), found)
    if hints.format is None:
        rows, notes = split_lists.training_rows(walk, source, bool(left_out), hints)
        source = replace(source, found=source.found.noting(notes))
        return source if rows is None else source.take(rows)
    return source


def _by_metadata(folder: Path, hints: Hints) -> FileSource | None:
    """Returns the files that Hugging Face's metadata.jsonl or metadata.parquet labels."""
    for format in ("jsonl", "parquet"):
        with suppress(FeedbenchError):  # it is absent, or about something else
            source = registry.load(format).read(folder / f"metadata.{format}", hints)
            if isinstance(source, FileSource) and source.classes:
                return source
    return None


def _kind(top: Listing, hints: Hints) -> str:
    """Returns "images" or "clips": those that the format names, or else those that fill it."""
    if hints.format in _FLAT.values():
        return "clips" if hints.format == _FLAT["clips"] else "images"
    below = [listing.peek(top.path / name) for name in top.folders[:_FOLDERS_PEEKED]]
    images, clips = (len(top.samples(kind)) + sum(each[kind] for each in below) for kind in _FLAT)
    return "clips" if listing.are_mostly_clips(images, clips) else "images"


def _gather(walk: Walk, hints: Hints) -> tuple[dict[str, int], list[str]]:
    """Fills the walk, and returns the number of samples in each class folder, and notes."""
    root, kind, flat = walk.root, walk.kind, _FLAT[walk.kind]
    loose, notes = len(root.samples(kind)), list[str]()
    names = [] if hints.format == flat and loose else walk.folders
    if aside := [name for name in names if kind == "clips" and _SET_ASIDE.fullmatch(name)]:
        notes.append(f"Passed over {some(aside)}, since a name between underscores is no class.")
    sizes = {name: walk.add_folder(root.path / name) for name in names if name not in aside}
    classes = {name: size for name, size in sizes.items() if size}
    nested = sum(classes.values())
    if loose and hints.format != CLASS_FOLDERS:
        if len(classes) <= 1 and loose > nested:
            walk.restart()
            walk.add_files(root)
            passed = f"Passed over the folders among the {kind}: {some(root.folders)}."
            return {}, [passed] if root.folders else []
        if loose > FEW_IMAGES or loose >= nested:
            raise FeedbenchError(
                f"{root.path} holds {plural(loose, kind[:-1])}, and {nested:,} more in folders "
                f"({some(list(classes))}). Give --format {CLASS_FOLDERS} to read those in the "
                f"folders, or --format {flat} to read those outside them."
            )
    if not classes:
        file = "CLIP.wav" if kind == "clips" else "IMAGE.jpg"
        layout = f"{'' if hints.format == CLASS_FOLDERS else f'{file} or '}CLASS/{file}"
        raise FeedbenchError(
            f"No {kind} in class folders under {root.path}. Expected a folder laid out as {layout}."
        )
    if loose:
        shown = some(list(islice(root.samples(kind), 3)), loose)
        notes.append(f"Passed over {plural(loose, kind[:-1])} outside the class folders: {shown}.")
    if empty := [name for name in sizes if name not in classes]:
        notes.append(f"A folder with no {kind} is not a class: {some(empty)}.")
    return classes, notes


FORMAT = Format(read=read, precedence=Precedence.IMAGES)
