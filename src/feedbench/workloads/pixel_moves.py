"""Resizing and flipping 8-bit RGB with SIMD, without the GIL."""

import math
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from cykooz_resizer import (
    CropBox,
    FilterType,
    ImageData,
    PixelType,
    ResizeAlg,
    ResizeOptions,
    Resizer,
)

from feedbench.data.source import Array

Extent = tuple[float, float]  # where a box starts along one side of an image, and its length
_BILINEAR = ResizeAlg.convolution(FilterType.bilinear)
_own = threading.local()  # a Resizer has buffers


def reach(extent: Extent, size: int, side: int) -> slice:
    """The pixels along a `side` that go into resampling this extent to `size`."""
    start, length = extent
    support = max(1, length / size)
    return slice(max(0, int(start - support)), min(side, math.ceil(start + length + support)))


def resized(pixels: Array, size: int, down: Extent, across: Extent) -> Array:
    """A box of the image, as Pillow's antialiased bilinear filter gives it."""
    rows, columns = reach(down, size, len(pixels)), reach(across, size, pixels.shape[1])
    near = pixels[rows, columns]
    (top, height), (left, width) = _within(down, rows), _within(across, columns)
    if not hasattr(_own, "resizer"):
        _own.resizer = Resizer()
    square = ImageData(size, size, PixelType.U8x3)
    _own.resizer.resize(
        ImageData(near.shape[1], len(near), PixelType.U8x3, near.tobytes()),
        square,
        ResizeOptions(_BILINEAR, crop_box=CropBox(left, top, width, height)),
    )
    return np.ndarray((size, size, 3), np.uint8, square.get_buffer())


def _within(extent: Extent, pixels: slice) -> Extent:
    """Rounding may carry a box just past the last pixel, which the resizer would refuse."""
    start, room = extent[0] - pixels.start, pixels.stop - pixels.start
    return start, extent[1] if start + extent[1] <= room else (room - start) * (1 - 1e-12)


@cache
def flipper() -> Callable[[Array, Array], Any]:
    """A function that writes its second array into its first, from right to left."""
    try:
        import cv2

        flip = cv2.flip
    except (ImportError, AttributeError):  # not required, since its several packages clash
        return flip_with_numpy
    return lambda out, pixels: flip(pixels, 1, out)


def flip_with_numpy(out: Array, pixels: Array) -> None:
    for channel in range(3):  # twice as fast as all at once, where the inner loop is 3 long
        out[..., channel] = pixels[:, ::-1, channel]
