"""MNIST's IDX files, plain or gzipped: one of images and one of labels."""

import gzip
import math
import re
import struct
import zlib
from pathlib import Path

import numpy as np

from feedbench.data.source import Array, ArraySource
from feedbench.errors import FeedbenchError

_IMAGES_NAME = re.compile(r"(?!\.)(.*)images[-._]idx3[-._]ubyte(\.gz)?", re.IGNORECASE)
_UNSIGNED_BYTES = b"\x00\x00\x08"
_GZIP_MAGIC = b"\x1f\x8b"
_CHUNK_BYTES = 1 << 24


def read(path: Path) -> ArraySource:
    """`path` is the images file, or a folder that holds it; the training set is preferred."""
    images_file = _images_file(path)
    labels_file = _labels_beside(images_file)
    images, labels = _read_array(images_file, dimensions=3), _read_array(labels_file, dimensions=1)
    if len(images) != len(labels):
        raise FeedbenchError(
            f"{images_file} holds {len(images):,} images but {labels_file.name} holds "
            f"{len(labels):,} labels. Use files from the same set."
        )
    return ArraySource(
        array=images,
        labels=labels.astype(np.int64),
        classes=int(labels.max()) + 1,
        origin=str(path),
    )


def write(path: Path, array: Array) -> None:
    header = _UNSIGNED_BYTES + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape)
    path.write_bytes(header + array.astype(np.uint8).tobytes())


def _images_file(path: Path) -> Path:
    files = _files_in(path) if path.is_dir() else [path]
    # One entry a set; sorted backwards so that an unpacked file replaces its gzipped twin.
    sets = {m[1].lower(): f for f in reversed(files) if (m := _IMAGES_NAME.fullmatch(f.name))}
    candidates = [file for name, file in sets.items() if "train" in name] or list(sets.values())
    if not candidates:
        raise FeedbenchError(
            f"No IDX images at {path}. Expected a file named like train-images-idx3-ubyte[.gz] "
            "with its labels beside it; for a folder of class folders, use --workload alexnet."
        )
    if len(candidates) > 1:
        names = ", ".join(sorted(file.name for file in candidates))
        raise FeedbenchError(f"{path} holds several sets ({names}). Give --data one of them.")
    return candidates[0]


def _labels_beside(images_file: Path) -> Path:
    prefix = images_file.name[: images_file.name.lower().rindex("images")]
    name = re.compile(re.escape(prefix) + r"labels[-._]idx1[-._]ubyte(\.gz)?", re.IGNORECASE)
    for file in _files_in(images_file.parent):
        if name.fullmatch(file.name):
            return file
    raise FeedbenchError(
        f"No labels for {images_file}. Put {prefix}labels-idx1-ubyte[.gz] beside it."
    )


def _files_in(folder: Path) -> list[Path]:
    try:
        return sorted(file for file in folder.iterdir() if not file.is_dir())
    except OSError as error:
        raise FeedbenchError(
            f"Cannot list {folder}: {error.strerror}. Check its permissions."
        ) from error


def _read_array(path: Path, dimensions: int) -> Array:
    def unreadable(cause: str) -> FeedbenchError:
        return FeedbenchError(f"Cannot read {path}: {cause}. Download or export it again.")

    try:
        with path.open("rb") as raw:
            # Browsers unpack downloads without renaming them, so the name proves nothing.
            file = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            header = file.read(4 + 4 * dimensions)
            if header[:4] != _UNSIGNED_BYTES + bytes([dimensions]):
                raise unreadable(f"it is not a {dimensions}-dimensional IDX file of bytes")
            shape = struct.unpack(f">{dimensions}I", header[4:])
            expected, body = math.prod(shape), bytearray()
            # In chunks, so that a damaged header cannot ask for terabytes.
            while len(body) <= expected and (chunk := file.read(_CHUNK_BYTES)):
                body += chunk
    except (OSError, EOFError, zlib.error, struct.error) as error:
        raise unreadable(getattr(error, "strerror", None) or f"it is damaged ({error})") from error
    if len(body) != expected:
        found = f"only {len(body):,}" if len(body) < expected else "more"
        raise unreadable(f"its header promises {expected:,} bytes but it holds {found}")
    if not expected:
        raise unreadable("it holds no samples")
    return np.frombuffer(body, dtype=np.uint8).reshape(shape)
