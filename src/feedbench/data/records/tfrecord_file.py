"""Parses the framing of TFRecord files and the tf.Example inside, without TensorFlow."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import google_crc32c

from feedbench.data import limits
from feedbench.data.files import streams
from feedbench.data.records.shard import CUT, Shard
from feedbench.errors import FeedbenchError

HEADER = struct.Struct("<QI")  # a record's size, and that number's checksum
Features = dict[str, Sequence[Any]]  # each is a list of bytes, of floats or of whole numbers


class Record(NamedTuple):
    number: int
    offset: int = 0
    data: bytes = b""
    cause: str = ""  # why it cannot be read


def records(shard: Shard) -> Iterator[Record]:
    with shard.opened() as stream:
        number, offset, end = 1, 0, shard.plain.size
        while offset < end:
            if len(header := stream.read(HEADER.size)) == HEADER.size and not is_header(header):
                cause = f"its size is damaged, so the last {end - offset:,} bytes are lost"
                yield Record(number, cause=cause)
                return
            size, start = int.from_bytes(header[:8], "little"), offset + HEADER.size
            if (offset := start + size + 4) > end:
                yield Record(number, cause=CUT)
                return
            if size > limits.RECORD_BYTES:
                stream.seek(offset)
                yield Record(number, cause=f"it is over the limit of {limits.RECORD_BYTES:,} bytes")
            elif masked_crc(data := stream.read(size)).to_bytes(4, "little") != stream.read(4):
                yield Record(number, cause="its checksum is wrong")
            else:
                yield Record(number, start, data)
            number += 1
    if shard.damage:
        yield Record(number, cause=shard.damage)


def is_header(header: bytes) -> bool:
    return len(header) == HEADER.size and masked_crc(header[:8]) == HEADER.unpack(header)[1]


def starts_with_a_record(file: Path) -> bool:
    try:
        with streams.opened_with(file, unpacker_of(file)) as stream:
            return is_header(stream.read(HEADER.size))
    except FeedbenchError:
        return False


def is_named_as_a_log(file: Path) -> bool:
    """Returns whether it is named as TensorBoard's logs are, which are framed like shards."""
    return "tfevents" in file.name


def masked_crc(data: bytes) -> int:
    """Returns the checksum of `data` as TFRecord stores it."""
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def unpacker_of(file: Path) -> streams.Unpacker | None:
    # A plain file starts with a size, which can look like any magic number.
    if is_header(start := streams.head(file, HEADER.size)):
        return None
    is_zlib = len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2]) % 31 == 0
    return _ZlibStream if is_zlib else streams.unpacker_of(file)


def features(data: bytes) -> Features | None:
    """Returns a record's features, or None if it is no tf.Example."""
    from google.protobuf.message import DecodeError

    try:
        entries = _example_class().FromString(data).features.entries
    except DecodeError:
        return None
    found: Features = {}
    for entry in entries:
        lists = entry.feature.ListFields()
        found[entry.key.decode(errors="replace")] = lists[0][1].values if lists else ()
    return found or None


@cache
def _example_class() -> Any:
    from feedbench import protos  # which is slow to import, and sniffing may not need it

    messages: protos.Messages = {
        "Example": {"features": (1, "Features")},
        "Features": {"entries": (1, ["Entry"])},
        "Entry": {"key": (1, "bytes"), "feature": (2, "Feature")},
        "Feature": {
            "bytes_list": (1, "Bytes"),
            "float_list": (2, "Floats"),
            "int64_list": (3, "Integers"),
        },
        "Bytes": {"values": (1, ["bytes"])},
        "Floats": {"values": (1, ["float"])},
        "Integers": {"values": (1, ["int64"])},
    }
    return protos.message_class(messages, "Example")


class _ZlibStream(io.RawIOBase):
    """Unpacks a zlib stream, which neither xopen nor the standard library opens as a file."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._inflater = file, zlib.decompressobj()

    def readinto(self, buffer: Any) -> int:
        while not self._inflater.eof:
            packed = self._inflater.unconsumed_tail or self._file.read(1 << 16)
            if data := self._inflater.decompress(packed, len(buffer)):
                buffer[: len(data)] = data
                return len(data)
            if not packed:
                raise EOFError("it ends early")
        if self._inflater.unused_data or self._file.read(1):
            raise zlib.error("more follows its end")
        return 0
