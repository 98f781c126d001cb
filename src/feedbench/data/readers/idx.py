"""Reads MNIST's IDX files, plain or compressed: one of images and one of labels."""

import re
import struct
from functools import partial
from pathlib import Path

import numpy as np

from feedbench.data.arrays import reading
from feedbench.data.arrays.listed import ArrayFormat, RawArray, with_size_checked
from feedbench.data.files import labels, streams
from feedbench.data.files.choosing import PACKED
from feedbench.data.found import NO_HINTS, Hints
from feedbench.data.rows import ArraySource
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError

_MARK = re.compile(rb"\x00\x00[\x08\x09\x0b-\x0e][\x01-\x04]")
_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_UNSIGNED_BYTES = b"\x00\x00\x08"


def read(path: Path, hints: Hints = NO_HINTS) -> ArraySource:
    """Reads a file of images and its labels, or the training set in a folder."""
    source, (images, *_) = reading.read(path, hints, FORMAT)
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


def list_arrays(file: Path) -> list[RawArray]:
    with streams.opened(file) as stream:
        try:
            zeros, kind, dimensions = struct.unpack(">HBB", stream.read(4))
            shape = struct.unpack(f">{dimensions}I", stream.read(4 * dimensions))
        except struct.error:
            zeros = None
    if zeros != 0 or kind not in _TYPES:
        raise streams.Damaged.of(file, "it is not an IDX file")
    dtype, opened = np.dtype(_TYPES[kind]), partial(streams.opened, file)
    array = RawArray(file, "", shape, dtype, opened=opened, header_bytes=4 + 4 * dimensions)
    return [with_size_checked(array)]


FORMAT = ArrayFormat(
    read=read,
    name="idx",
    description="IDX files (train-images-idx3-ubyte)",
    file_name=rf"(idx\d[-._](u?byte|short|int|float|double)|ubyte|\.idx\d?){PACKED}$",
    list_arrays=list_arrays,
    matches_bytes=lambda file: bool(_MARK.match(file.start)),
    usual_name="ubyte",
    sure_name=r"idx\d[-._]ubyte",
)
