"""Checks and repairs the containers of WAV, Ogg and MP3 clips before libsndfile decodes them.

libsndfile takes a cut clip for a short one, and guesses the length of an MP3 that has no Xing frame
and stops at its guess. FFmpeg too decodes a cut MP3 or Ogg without complaint, and mutagen and
tinytag give a cut MP3 the length that its Xing frame promises.
"""

import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO

# Layer III. Of the second byte, bits 3 and 4 are the version and bit 0 says that no CRC follows.
_MP3_SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_TAIL = re.compile(rb"\0*(TAG|APETAGEX|LYRICS|\Z)")
_MPEG_1, _RATE_DIVISORS, _RATES = 3, {3: 1, 2: 2, 0: 4}, (44_100, 48_000, 32_000)
_KBPS_1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KBPS_2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_HAS_FRAMES, _HAS_BYTES = 1, 2
_MOST_JUNK = 1 << 16
_UNKNOWN_SIZE_FROM = 0x7FFF0000  # programs that stream a WAV put a huge size in its header
_OGG_HEADER, _OGG_BEGINS = 27, 2
_WAV_START = struct.Struct("<4sI8s4xHHI4xHH")


def repaired(file: BinaryIO) -> bytes | None:
    """Returns the bytes to decode in place of the file, or None if it will do as it is.

    It raises ValueError for a cut clip.
    """
    start, size = 0, os.fstat(file.fileno()).st_size
    while (magic := _read(file, start, 12)).startswith(b"ID3") and len(magic) == 12:
        length = sum(byte << shift for byte, shift in zip(magic[6:10], (21, 14, 7, 0), strict=True))
        start += 10 + length + (10 if magic[5] & 0x10 else 0)
    if magic[:4] == b"RIFF" and magic[8:] == b"WAVE":
        if (sized := _sized_wav(file, start, size)) is not None:
            return sized
    elif magic[:4] == b"OggS":
        _check_ogg(file, start, size)
    elif _MP3_SYNC.match(magic) or (start and magic[:4] != b"fLaC"):
        stream = _counted_mp3(stored := _read(file, start, -1))
        return stream if start or stream != stored else None
    return _read(file, start, -1) if start else None


def is_plain_wav(file: BinaryIO) -> bool:
    """Returns whether TensorFlow can decode the file as a WAV.

    It wants a short format chunk first, and chunks that add up to the file exactly.
    """
    start, size = _read(file, 0, 22), os.fstat(file.fileno()).st_size
    formats = (struct.pack("<IH", length, 1) for length in (16, 18))
    if start[:4] != b"RIFF" or start[8:16] != b"WAVEfmt " or start[16:] not in formats:
        return False
    return 12 + sum(8 + length for _, _, length in _chunks(file, 0, size)) == size


def plain_mono(wav: bytes) -> tuple[int, int, int] | None:
    """Returns the offset, count and rate of a WAV's samples, if they are 16-bit mono and end it."""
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
    """Yields the name of each of a WAV's chunks, and the offset and length of its contents."""
    at = start + 12
    while at + 8 <= size:
        name, length = struct.unpack("<4sI", _read(file, at, 8))
        if not name.strip(b"\0"):
            return
        yield name, at + 8, length
        at += 8 + length + length % 2


def _sized_wav(file: BinaryIO, start: int, size: int) -> bytes | None:
    """Returns a streamed WAV with sizes that reach its end, or None for any other WAV."""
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


def _counted_mp3(data: bytes) -> bytes:
    """Returns an MP3's frames behind a Xing frame that counts them, or raises ValueError."""
    starts = (sync.start() for sync in _MP3_SYNC.finditer(data, 0, _MOST_JUNK))
    start = next(
        (at for at in starts if (n := _frame_size(data, at)) and _frame_size(data, at + n)), None
    )
    if start is None:
        raise ValueError("it has no MP3 frames to decode")
    frames, end = _count_frames(data, start)
    stream, at = bytearray(data[start:end]), _xing_place(data[start : start + 4])
    flags = stream[at + 7] if stream.startswith((b"Xing", b"Info"), at) else 0
    promised = int.from_bytes(stream[at + 8 : at + 12]) if flags & _HAS_FRAMES else 0
    # Some encoders count the Xing frame itself, and some do not.
    if frames < promised or (frames != promised + 1 and not _TAIL.match(data, end)):
        raise ValueError(f"it is cut or damaged after {frames:,} frames")
    if flags & _HAS_FRAMES:
        struct.pack_into(">I", stream, at + 8, frames - 1)
        if flags & _HAS_BYTES:
            struct.pack_into(">I", stream, at + 12, len(stream))
        return bytes(stream)
    header = bytes([0xFF, stream[1] | 1, stream[2] & 0x0C | 0x90, stream[3]])  # room for a count
    xing = header.ljust(at, b"\0") + b"Xing" + struct.pack(">II", _HAS_FRAMES, frames)
    return xing.ljust(_frame_size(header, 0), b"\0") + stream


def _count_frames(data: bytes, at: int) -> tuple[int, int]:
    """Returns how many whole frames follow one another from `at`, and where they end."""
    frames, sizes = 0, dict[bytes, int]()
    while size := sizes.get(key := data[at : at + 3]) or sizes.setdefault(key, _frame_size(key, 0)):
        if at + size > len(data):
            break
        frames, at = frames + 1, at + size
    return frames, at


def _frame_size(data: bytes, at: int) -> int:
    """Returns the size of the frame that starts at `at`, or 0 if none does."""
    if not _MP3_SYNC.match(data, at) or at + 3 > len(data) or (rate := data[at + 2] >> 2 & 3) == 3:
        return 0
    version, bitrate, padding = data[at + 1] >> 3 & 3, data[at + 2] >> 4, data[at + 2] >> 1 & 1
    bits = 1152 * _KBPS_1[bitrate] if version == _MPEG_1 else 576 * _KBPS_2[bitrate]
    return bits and 125 * bits * _RATE_DIVISORS[version] // _RATES[rate] + padding


def _xing_place(header: bytes) -> int:
    """Returns the offset in a frame that follows its header and its side information."""
    is_mono = header[3] >> 6 == 3
    return 4 + ((32, 17) if header[1] >> 3 & 3 == _MPEG_1 else (17, 9))[is_mono]
