"""MNIST's IDX files, plain or compressed: one of images and one of labels."""

import re
import struct
from functools import partial
from pathlib import Path

import numpy as np

from feedbench.data.arrays import array_files
from feedbench.data.arrays.raw_arrays import RawArray, checked
from feedbench.data.files import labels, streams
from feedbench.data.files.choosing import PACKED
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.source import Array, ArraySource
from feedbench.errors import FeedbenchError

_NAME = re.compile(rf"(?i)(idx\d[-._](u?byte|short|int|float|double)|ubyte|\.idx\d?){PACKED}$")
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_UNSIGNED_BYTES = b"\x00\x00\x08"


def read(path: Path, hints: Hints = NO_HINTS) -> ArraySource:
    """`path` is the images file, or a folder that holds it; the training set is preferred."""
    form = array_files.Format("idx", "IDX files (train-images-idx3-ubyte)", is_named_so, listed)
    source, (images, *_) = array_files.read(path, hints, form)
    if source.classes is None and not labels.unwanted(hints):
        name = re.sub(r"(?i)images(.)idx\d", r"labels\1idx1", images.file.name)
        raise FeedbenchError(
            f"No labels for {images}. Put {'them' if name == images.file.name else name} beside "
            "it, name their file with --label-key, or give --label-key none."
        )
    return source


def write(path: Path, array: Array) -> None:
    header = _UNSIGNED_BYTES + struct.pack(f">B{array.ndim}I", array.ndim, *array.shape)
    path.write_bytes(header + array.astype(np.uint8).tobytes())


def is_named_so(file: Path) -> bool:
    return bool(_NAME.search(file.name))


def listed(file: Path) -> list[RawArray]:
    with streams.opened(file) as stream:
        try:
            zeros, kind, dimensions = struct.unpack(">HBB", stream.read(4))
            shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
        except struct.error:
            zeros = None
    if zeros != 0 or kind not in _TYPES:
        raise FeedbenchError(
            f"Cannot read {file}: it is not an IDX file. Download or export it again."
        )
    array = RawArray(
        file=file,
        shape=shape,
        dtype=np.dtype(_TYPES[kind]),
        opened=partial(streams.opened, file),
        header_bytes=4 + 4 * dimensions,
    )
    return [checked(array)]
