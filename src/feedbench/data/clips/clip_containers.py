"""What libsndfile gets wrong about a clip's container: it takes a cut clip for a short one."""

import os
import struct
from collections.abc import Iterator
from typing import BinaryIO

from feedbench.data.clips import mp3_frames

_UNKNOWN_SIZE_FROM = 0x7FFF0000  # programs that stream a WAV put a huge size in its header
_OGG_HEADER, _OGG_BEGINS = 27, 2
_WAV_START = struct.Struct("<4sI8s4xHHI4xHH")


def mended(file: BinaryIO) -> bytes | None:
    """What to decode in place of the file, if anything. It raises ValueError for a cut clip."""
    start, size = 0, os.fstat(file.fileno()).st_size
    while (magic := _read(file, start, 12)).startswith(b"ID3") and len(magic) == 12:
        length = sum(byte << shift for byte, shift in zip(magic[6:10], (21, 14, 7, 0), strict=True))
        start += 10 + length + (10 if magic[5] & 0x10 else 0)
    if magic[:4] == b"RIFF" and magic[8:] == b"WAVE":
        if (sized := _sized_wav(file, start, size)) is not None:
            return sized
    elif magic[:4] == b"OggS":
        _check_ogg(file, start, size)
    elif mp3_frames.SYNC.match(magic) or (start and magic[:4] != b"fLaC"):
        stream = mp3_frames.counted(stored := _read(file, start, -1))
        return stream if start or stream != stored else None
    return _read(file, start, -1) if start else None


def is_plain_wav(file: BinaryIO) -> bool:
    """TensorFlow wants a short format chunk first, and chunks that add up to the file exactly."""
    start, size = _read(file, 0, 22), os.fstat(file.fileno()).st_size
    formats = (struct.pack("<IH", length, 1) for length in (16, 18))
    if start[:4] != b"RIFF" or start[8:16] != b"WAVEfmt " or start[16:] not in formats:
        return False
    return 12 + sum(8 + length for _, _, length in _chunks(file, 0, size)) == size


def plain_mono(wav: bytes) -> tuple[int, int, int] | None:
    """Where the samples start, their count and their rate, if they are 16-bit and end the file."""
    if len(wav) < _WAV_START.size:
        return None
    riff, size, kind, coding, channels, rate, frame, bits = _WAV_START.unpack_from(wav)
    is_usual = (riff, size, kind) == (b"RIFF", len(wav) - 8, b"WAVEfmt ")
    if not is_usual or (coding, channels, frame, bits) != (1, 1, 2, 16):
        return None
    at = 12
    while at + 8 <= len(wav):
        name, length = struct.unpack_from("<4sI", wav, at)
        if name == b"data":
            return (at + 8, length // 2, rate) if at + 8 + length == len(wav) else None
        at += 8 + length + length % 2
    return None


def _chunks(file: BinaryIO, start: int, size: int) -> Iterator[tuple[bytes, int, int]]:
    """Each one's name, and the place and length of its contents."""
    at = start + 12
    while at + 8 <= size:
        name, length = struct.unpack("<4sI", _read(file, at, 8))
        if not name.strip(b"\0"):
            return
        yield name, at + 8, length
        at += 8 + length + length % 2


def _sized_wav(file: BinaryIO, start: int, size: int) -> bytes | None:
    _, at, length = next((c for c in _chunks(file, start, size) if c[0] == b"data"), (b"", size, 0))
    if size - at < length < _UNKNOWN_SIZE_FROM:
        raise ValueError(f"it ends after {size - at:,} of its {length:,} bytes of sound")
    riff_end = start + 8 + int.from_bytes(_read(file, start + 4, 4), "little")
    if length or at == size or riff_end == size:
        return None
    # Its writer could not go back to fill in the sizes.
    wav = bytearray(_read(file, start, -1))
    wav[4:8] = wav[at - start - 4 : at - start] = b"\xff" * 4
    return bytes(wav)


def _check_ogg(file: BinaryIO, at: int, size: int) -> None:
    has_begun = False
    while (page := _read(file, at, _OGG_HEADER + 255)) and b"OggS".startswith(page[:4]):
        segments = page[_OGG_HEADER - 1] if len(page) >= _OGG_HEADER else 0
        at += _OGG_HEADER + segments + sum(page[_OGG_HEADER : _OGG_HEADER + segments])
        if at > size:
            raise ValueError("it ends in the middle of a page")
        if has_begun and page[5] & _OGG_BEGINS:
            raise ValueError("it is several Ogg streams joined, and only the first would be read")
        has_begun = not page[5] & _OGG_BEGINS


def _read(file: BinaryIO, at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)
