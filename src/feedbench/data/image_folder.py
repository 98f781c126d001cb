"""A folder of class folders. Classes are numbered in the order of their names."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from feedbench.data.source import ImageSource
from feedbench.errors import FeedbenchError

_SUFFIXES = (".jpg", ".jpeg", ".mpo", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm")
_SPLITS = {"train", "val", "valid", "validation", "test"}


def read(path: Path) -> ImageSource:
    root = path.absolute()
    folders = [entry for entry in _entries(root) if entry.is_dir()] if root.is_dir() else []
    if any(folder.name == "train" for folder in folders) and all(
        folder.name in _SPLITS for folder in folders
    ):
        return read(path / "train")
    classes = [files for folder in folders if (files := list(_images_under(Path(folder.path))))]
    if not classes:
        raise FeedbenchError(
            f"No images in class folders under {path}. Expected a folder laid out as "
            "CLASS/IMAGE.jpg; for MNIST IDX files, use --workload fcn5."
        )
    return ImageSource(
        paths=[file for files in classes for file in files],
        labels=np.repeat(np.arange(len(classes), dtype=np.int64), [len(f) for f in classes]),
        classes=len(classes),
        origin=str(path),
    )


def _images_under(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[str]:
    real = folder.resolve()
    if real in above:  # a symlink that leads back up
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _images_under(Path(entry.path), above | {real})
        elif entry.name.lower().endswith(_SUFFIXES):
            yield entry.path


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            shown = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    except OSError as error:
        raise FeedbenchError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error
    return sorted(shown, key=lambda entry: entry.name)
