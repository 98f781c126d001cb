"""Streams the entries of a TensorBundle's index, without TensorFlow.

The index is an uncompressed LevelDB table: checksummed blocks of sorted keys, then a block that
locates those blocks, then a footer that locates that one. Its values are protocol buffers.
"""

import functools
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

_FOOTER_BYTES = 48
_MAGIC = (0xDB4775248B80FB57).to_bytes(8, "little")
_TRAILER_BYTES = 5  # after each block: its compression and its checksum
_LARGEST_BLOCK_BYTES = 1 << 24  # TensorFlow closes a block at 256 KiB
_CACHE_KEY = re.compile(rb"(?=[ \d]{7}_) *(\d+)_ *(\d{1,9})")  # element and component, padded

# Field numbers of BundleHeaderProto, BundleEntryProto and TensorShapeProto.
_SHARD_COUNT = 1
_DTYPE, _SHAPE, _SHARD, _OFFSET, _SIZE = 1, 2, 3, 4, 5
_DIMENSION, _DIMENSION_SIZE = 2, 1

_DTYPES = (
    *("invalid", "float32", "float64", "int32", "uint8", "int16", "int8", "string", "complex64"),
    *("int64", "bool", "qint8", "quint8", "qint32", "bfloat16", "qint16", "quint16", "uint16"),
    *("complex128", "float16", "resource", "variant", "uint32", "uint64", "float8_e5m2"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e4m3b11fnuz", "float8_e5m2fnuz", "int4"),
    *("uint4", "int2", "uint2", "float4_e2m1fn"),
)


class DamagedIndexError(Exception):
    """The message is a clause about the index, such as "it is empty"."""


class NotACacheError(Exception):
    """A sound bundle whose tensors have names, as a model's do. The message is one of them."""


class Entry(NamedTuple):
    """One tensor of one element, and where its bytes lie."""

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
    return _numbers(header).get(_SHARD_COUNT, 0)


def entries(index: Path) -> Iterator[Entry]:
    for key, value in _records(index):
        if not key:
            continue
        if not (position := _CACHE_KEY.fullmatch(key)):
            raise NotACacheError(key[:40].decode(errors="replace"))
        numbers, messages = _fields(value)
        dtype = numbers.get(_DTYPE, 0)
        yield Entry(
            int(position[1]),
            int(position[2]),
            _DTYPES[dtype] if dtype < len(_DTYPES) else f"dtype {dtype}",
            _shape(b"".join(body for field, body in messages if field == _SHAPE)),
            numbers.get(_SHARD, 0),
            numbers.get(_OFFSET, 0),
            numbers.get(_SIZE, 0),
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
    if _masked_crc32c(block + compression) != int.from_bytes(checksum, "little"):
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


@functools.lru_cache(maxsize=4096)
def _shape(message: bytes) -> tuple[int, ...]:
    dimensions = (body for field, body in _fields(message)[1] if field == _DIMENSION)
    return tuple(_numbers(dimension).get(_DIMENSION_SIZE, 0) for dimension in dimensions)


def _numbers(message: bytes) -> dict[int, int]:
    return _fields(message)[0]


def _fields(message: bytes) -> tuple[dict[int, int], list[tuple[int, bytes]]]:
    """A protocol buffer's integers and its nested messages, by field number."""
    numbers, messages, at = {}, [], 0
    while at < len(message):
        tag, at = _varint(message, at)
        match tag & 7:
            case 0:
                numbers[tag >> 3], at = _varint(message, at)
            case 2:
                size, at = _varint(message, at)
                messages.append((tag >> 3, message[at : at + size]))
                at += size
            case 5:  # the tensor's checksum
                at += 4
            case _:
                raise DamagedIndexError("a record does not describe a tensor")
    return numbers, messages


def _varint(data: bytes, at: int) -> tuple[int, int]:
    """The number that starts at `at`, and where the next thing starts."""
    value = shift = 0
    while at < len(data) and shift < 64:
        byte = data[at]
        at += 1
        if byte < 0x80:
            return value | byte << shift, at
        value |= (byte & 0x7F) << shift
        shift += 7
    raise DamagedIndexError("a number in it has no end")


def _masked_crc32c(data: bytes) -> int:
    table, crc = _crc32c_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc & 0xFF) ^ byte] ^ (crc >> 8)
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.cache
def _crc32c_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table
