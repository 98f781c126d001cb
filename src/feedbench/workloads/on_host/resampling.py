"""Resamples a part of an image with SIMD, as Pillow's antialiased filters resample the whole."""

import math
import threading
from typing import NamedTuple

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
from PIL.Image import Resampling

from feedbench.data.source import Array

# For each of Pillow's filters, the same one here, and how many pixels it reaches to each side.
FILTERS = {
    Resampling.BILINEAR: (ResizeAlg.convolution(FilterType.bilinear), 1),
    Resampling.BICUBIC: (ResizeAlg.convolution(FilterType.catmull_rom), 2),
    Resampling.LANCZOS: (ResizeAlg.convolution(FilterType.lanczos3), 3),
}
_own = threading.local()  # a Resizer has buffers


class Side(NamedTuple):
    """Along one side of an image of `whole` pixels, a stretch of them becomes `size` pixels."""

    whole: int
    start: float
    length: float
    size: int

    @classmethod
    def kept(cls, before: int, after: int, part: slice) -> "Side":
        """Returns the stretch that gives this part of a side, if all of it were resized."""
        ratio, size = before / after, part.stop - part.start
        return cls(before, part.start * ratio, size * ratio, size)

    def reach(self, filter: Resampling) -> slice:
        """Returns the pixels that go into the result."""
        support = FILTERS[filter][1] * max(1, self.length / self.size)
        end = math.ceil(self.start + self.length + support)
        return slice(max(0, int(self.start - support)), min(self.whole, end))


def resampled(near: Array, down: Side, across: Side, filter: Resampling) -> Array:
    """Resamples RGB bytes, of which `near` are those within each side's reach."""
    (top, height), (left, width) = _within(down, filter), _within(across, filter)
    if not hasattr(_own, "resizer"):
        _own.resizer = Resizer()
    result = ImageData(across.size, down.size, PixelType.U8x3)
    _own.resizer.resize(
        ImageData(near.shape[1], len(near), PixelType.U8x3, near.tobytes()),
        result,
        ResizeOptions(FILTERS[filter][0], crop_box=CropBox(left, top, width, height)),
    )
    return np.ndarray((down.size, across.size, 3), np.uint8, result.get_buffer())


def _within(side: Side, filter: Resampling) -> tuple[float, float]:
    """Returns a stretch's start and length among the pixels in its reach, kept inside them.

    Rounding may carry a box just past the last pixel, which the resizer would refuse.
    """
    pixels = side.reach(filter)
    start, room = side.start - pixels.start, pixels.stop - pixels.start
    return start, side.length if start + side.length <= room else (room - start) * (1 - 1e-12)
