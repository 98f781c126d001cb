"""Counts an MP3's frames. Where no Xing frame does, libsndfile guesses, and stops at its guess."""

import re
import struct

# Layer III. Of the second byte, bits 3 and 4 are the version and bit 0 says that no CRC follows.
SYNC = re.compile(rb"\xff[\xe2\xe3\xf2\xf3\xfa\xfb]")
_TAIL = re.compile(rb"\0*(TAG|APETAGEX|LYRICS|\Z)")
_MPEG_1, _RATE_DIVISORS, _RATES = 3, {3: 1, 2: 2, 0: 4}, (44_100, 48_000, 32_000)
_KBPS_1 = (0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 0)
_KBPS_2 = (0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160, 0)
_HAS_FRAMES, _HAS_BYTES = 1, 2
_MOST_JUNK = 1 << 16


def counted(data: bytes) -> bytes:
    """Only the frames, behind a Xing frame that counts them. It raises ValueError for damage."""
    starts = (sync.start() for sync in SYNC.finditer(data, 0, _MOST_JUNK))
    start = next((at for at in starts if (n := _size(data, at)) and _size(data, at + n)), None)
    if start is None:
        raise ValueError("it has no MP3 frames to decode")
    frames, end = _run(data, start)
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
    return xing.ljust(_size(header, 0), b"\0") + stream


def _run(data: bytes, at: int) -> tuple[int, int]:
    """How many whole frames follow one another from there, and where they end."""
    frames, sizes = 0, dict[bytes, int]()
    while size := sizes.get(key := data[at : at + 3]) or sizes.setdefault(key, _size(key, 0)):
        if at + size > len(data):
            break
        frames, at = frames + 1, at + size
    return frames, at


def _size(data: bytes, at: int) -> int:
    """Of the frame that starts there, or 0 if none does."""
    if not SYNC.match(data, at) or at + 3 > len(data) or (rate := data[at + 2] >> 2 & 3) == 3:
        return 0
    version, bitrate, padding = data[at + 1] >> 3 & 3, data[at + 2] >> 4, data[at + 2] >> 1 & 1
    bits = 1152 * _KBPS_1[bitrate] if version == _MPEG_1 else 576 * _KBPS_2[bitrate]
    return bits and 125 * bits * _RATE_DIVISORS[version] // _RATES[rate] + padding


def _xing_place(header: bytes) -> int:
    """Past the header and the side information."""
    is_mono = header[3] >> 6 == 3
    return 4 + ((32, 17) if header[1] >> 3 & 3 == _MPEG_1 else (17, 9))[is_mono]
