"""Reads the index of a TensorBundle, the format of tf.data's caches, without TensorFlow.

The index is an uncompressed LevelDB table: checksummed blocks of sorted keys, then a block that
locates those blocks, then a footer that locates that one. Its values are protocol buffers.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from google.protobuf.internal.decoder import _DecodeVarint
from google.protobuf.message import DecodeError

from feedbench import protos
from feedbench.data.records.tfrecord_file import masked_crc

_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_TRAILER_BYTES = 5  # after each block: its compression and its checksum
_LARGEST_BLOCK_BYTES = 1 << 24  # TensorFlow closes a block at 256 KiB
_CACHE_KEY = re.compile(rb"(?=[ \d]{7}_) *(\d+)_ *(\d{1,9})")  # element and component, padded

# What is read of TensorFlow's BundleHeaderProto, BundleEntryProto and TensorShapeProto.
_MESSAGES: protos.Messages = {
    "Header": {"shards": (1, "int64")},
    "Tensor": {
        "dtype": (1, "int64"),
        "shape": (2, "Shape"),
        "shard": (3, "int64"),
        "offset": (4, "int64"),
        "size": (5, "int64"),
    },
    "Shape": {"dimensions": (2, ["Dimension"])},
    "Dimension": {"size": (1, "int64")},
}
_HEADER, _TENSOR = (protos.message_class(_MESSAGES, name) for name in ("Header", "Tensor"))

_DTYPES = (
    *("invalid", "float32", "float64", "int32", "uint8", "int16", "int8", "string", "complex64"),
    *("int64", "bool", "qint8", "quint8", "qint32", "bfloat16", "qint16", "quint16", "uint16"),
    *("complex128", "float16", "resource", "variant", "uint32", "uint64", "float8_e5m2"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz", "int4"),
    *("uint4", "int2", "uint2", "float4_e2m1fn"),
)


class DamagedIndexError(Exception):
    """The index cannot be read. The message is a clause about it, such as "it is empty"."""


class NotACacheError(Exception):
    """The bundle has named tensors, as a model's checkpoint has. The message is one name."""


class StoredTensor(NamedTuple):
    """One tensor of one cached element, and where its bytes lie."""

    element: int
    component: int
    dtype: str
    shape: tuple[int, ...]
    shard: int
    offset: int
    size: int


def shard_count(index: Path) -> int:
    key, header = next(_records(index), (None, b""))
    if key != b"":
        raise DamagedIndexError("it has no header")
    return int(_parsed(_HEADER, header).shards)


def tensors(index: Path) -> Iterator[StoredTensor]:
    """Yields each tensor that the index lists, in the order of the elements."""
    for key, value in _records(index):
        if not key:
            continue
        if not (position := _CACHE_KEY.fullmatch(key)):
            raise NotACacheError(key[:40].decode(errors="replace"))
        tensor = _parsed(_TENSOR, value)
        if min(tensor.dtype, tensor.shard, tensor.offset, tensor.size) < 0:
            raise DamagedIndexError("a record does not describe a tensor")
        yield StoredTensor(
            int(position[1]),
            int(position[2]),
            _DTYPES[tensor.dtype] if tensor.dtype < len(_DTYPES) else f"dtype {tensor.dtype}",
            tuple(dimension.size for dimension in tensor.shape.dimensions),
            tensor.shard,
            tensor.offset,
            tensor.size,
        )


def _records(index: Path) -> Iterator[tuple[bytes, bytes]]:
    index.stat()  # so that a missing file is not taken for a damaged one
    if not index.is_file():  # opening a pipe would never return
        raise DamagedIndexError("it is not a regular file")
    with index.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        if not size:
            raise DamagedIndexError("it is empty")
        file.seek(max(0, size - _FOOTER_BYTES))
        footer = file.read(_FOOTER_BYTES)
        if len(footer) < _FOOTER_BYTES or not footer.endswith(_MAGIC):
            raise DamagedIndexError("it is cut short, or TensorFlow did not write it")
        _, at = _varint(footer, 0)  # the first two numbers locate a block that is always empty
        _, at = _varint(footer, at)
        for _, location in _block_records(_read_block(file, size, footer[at:])):
            yield from _block_records(_read_block(file, size, location))


def _read_block(file: BinaryIO, file_size: int, location: bytes) -> bytes:
    offset, at = _varint(location, 0)
    size, _ = _varint(location, at)
    if size > _LARGEST_BLOCK_BYTES or offset + size + _TRAILER_BYTES > file_size:
        raise DamagedIndexError("it points to a block that it does not hold")
    file.seek(offset)
    block, compression, checksum = file.read(size), file.read(1), file.read(4)
    if masked_crc(block + compression) != int.from_bytes(checksum, "little"):
        raise DamagedIndexError(f"the block at byte {offset:,} fails its checksum")
    if compression != b"\0":
        raise DamagedIndexError("it is compressed, which TensorFlow 2 never does to an index")
    return block


def _block_records(block: bytes) -> Iterator[tuple[bytes, bytes]]:
    # The block ends with a table for seeking, four bytes a row, and the number of rows.
    end = len(block) - 4 * (int.from_bytes(block[-4:], "little") + 1)
    at, key = 0, b""
    while at < end:
        shared, at = _varint(block, at)  # a key is stored as a change to the one before
        added, at = _varint(block, at)
        value_size, at = _varint(block, at)
        key = key[:shared] + block[at : at + added]
        at += added + value_size
        yield key, block[at - value_size : at]
    if at != end:
        raise DamagedIndexError("a record overruns its block")


def _parsed(message_class: Any, record: bytes) -> Any:
    try:
        return message_class.FromString(record)
    except DecodeError as error:
        raise DamagedIndexError("a record does not describe a tensor") from error


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """Returns the number that starts at `at`, and the offset just after it."""
    try:
        return _DecodeVarint(data, at)  # type: ignore[no-any-return]
    except (DecodeError, IndexError) as error:
        raise DamagedIndexError("a number in it has no end") from error
