"""Decodes a part of an ordinary JPEG without the GIL, with the kernel or else libjpeg-turbo."""

import struct
from dataclasses import dataclass
from typing import Self

import numpy as np
import simplejpeg

from feedbench.data import kernel, limits
from feedbench.data.stored import Array

_START, _END, _SCAN = b"\xff\xd8", b"\xff\xd9", 0xDA
_HUFFMAN_FRAMES = (0xC0, 0xC1, 0xC2)
_FRAME = struct.Struct(">BHHB")  # bits, height, width and components
_ROWS_THAT_BLEND = 4  # a row's colour is upsampled from the rows below it too


@dataclass(frozen=True)
class Jpeg:
    height: int
    width: int
    _encoded: bytes
    _height_at: int

    @classmethod
    def of(cls, encoded: bytes) -> Self | None:
        """Parses an ordinary JPEG, or returns None to leave the file to the reference decoder."""
        at, frame_at = len(_START), None
        if not encoded.startswith(_START):
            return None
        while at + 4 <= len(encoded) and encoded[at] == 0xFF and encoded[at + 1] not in (0, 0xFF):
            if (marker := encoded[at + 1]) == _SCAN:
                break
            frame_at = at + 4 if marker in _HUFFMAN_FRAMES else frame_at
            at += 2 + (encoded[at + 2] << 8 | encoded[at + 3])
        else:
            return None
        if not frame_at or frame_at + _FRAME.size > at or encoded.rfind(_END, at) < 0:
            return None
        bits, height, width, components = _FRAME.unpack_from(encoded, frame_at)
        is_usual = bits == 8 and components in (1, 3) and 0 < height * width <= limits.IMAGE_PIXELS
        return cls(height, width, encoded, frame_at + 1) if is_usual else None

    def region(self, rows: slice, columns: slice) -> Array | None:
        """Returns these pixels in RGB, or None if both decoders refuse. They agree exactly."""
        (top, bottom, _), (left, right, _) = rows.indices(self.height), columns.indices(self.width)
        if not kernel.obstacle:
            pixels = np.empty((bottom - top, right - left, 3), np.uint8)
            if kernel.native.decode(self._encoded, top, left, bottom - top, right - left, pixels):
                return pixels
        # It stops where the header says that the image ends, so it is told a lesser height.
        cut, height = bytearray(self._encoded), min(self.height, bottom + _ROWS_THAT_BLEND)
        cut[self._height_at : self._height_at + 2] = height.to_bytes(2)
        try:
            whole: Array = simplejpeg.decode_jpeg(cut, strict=False)
        except ValueError:
            return None
        return whole[top:bottom, left:right]
