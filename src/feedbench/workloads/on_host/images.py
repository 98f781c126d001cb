"""Lowers the image recipes to SIMD calls. Only the part that a recipe keeps is resampled."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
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

from feedbench.data.jpeg import Jpeg
from feedbench.data.source import Array, EncodedSource, SampleSource
from feedbench.data.span import bytes_of
from feedbench.workloads import geometry, recipe
from feedbench.workloads.on_host.base import BatchPart, Lowering, Samples
from feedbench.workloads.workload import Workload

Extent = tuple[float, float]  # where a box starts along one side of an image, and its length
_BILINEAR = ResizeAlg.convolution(FilterType.bilinear)
_own = threading.local()  # a Resizer has buffers
Draws = Mapping[str, int]
Opened = tuple[int, int, Callable[[int], Array]]  # the height, the width, and so many top rows
_CROPS_AT_ONCE, _RESIZES_AT_ONCE = 32, 4


class Images(Lowering):
    def __init__(self, work: Workload) -> None:
        super().__init__(work)
        self._cuts_patches = bool(recipe.find(recipe.RandomResizedCrop, work.recipe.operations))
        self._flip = flipper()

    def at_once(self, ids: Array, *, prepared: bool) -> int:
        if not prepared:
            return 1
        return _RESIZES_AT_ONCE if self._cuts_patches else _CROPS_AT_ONCE

    def prepared(self, ids: Array) -> Samples:
        images = map(self._opened, ids.tolist())
        if self._cuts_patches:
            return [top_rows(height) for height, _, top_rows in images]
        return [_window(image, self.work.recipe.before_cache, {}) for image in images]

    def finish(self, part: BatchPart, samples: Samples) -> None:
        self.load_the_rest(part, list(samples))

    def load(self, part: BatchPart) -> None:
        self.load_the_rest(part, [None] * len(part.ids))

    def load_the_rest(self, part: BatchPart, samples: Sequence[Array | None]) -> None:
        size, operations = part.x.shape[1], self.work.recipe.operations
        for out, row, draws, sample in zip(
            part.x, part.ids.tolist(), part.draws, samples, strict=True
        ):
            if self._cuts_patches:
                kept = _patch(self._opened(row) if sample is None else _whole(sample), size, draws)
            elif sample is None:
                kept = _window(self._opened(row), operations, draws)
            else:
                top, left = draws["crop_top"], draws["crop_left"]
                kept = sample[top : top + size, left : left + size]
            if draws["flip"]:
                self._flip(out, kept)
            else:
                out[...] = kept

    def _opened(self, row: int) -> Opened:
        source = self.work.source
        assert isinstance(source, SampleSource)
        if not isinstance(source, EncodedSource):
            return _whole(source.sample(row))
        if not (jpeg := Jpeg.of(bytes_of(source.sample(row)))):
            return _whole(np.asarray(source.decode(row)))

        def top_rows(count: int) -> Array:
            pixels = jpeg.top_rows(count)
            return np.asarray(source.decode(row)) if pixels is None else pixels

        return jpeg.height, jpeg.width, top_rows


def _whole(pixels: Array) -> Opened:
    return len(pixels), pixels.shape[1], lambda count: pixels


def _patch(image: Opened, size: int, draws: Draws) -> Array:
    top, left, height, width = geometry.patch(image[0], image[1], draws, geometry.PYTHON)
    patch = image[2](top + height)[top : top + height, left : left + width]
    return resized(patch, size, (0, height), (0, width))


def _window(image: Opened, operations: Sequence[recipe.Operation], draws: Draws) -> Array:
    height, width, top_rows = image
    kept = geometry.window(operations, height, width, draws)
    tall, wide = height / kept.resized_height, width / kept.resized_width
    down, across = (kept.top * tall, kept.size * tall), (kept.left * wide, kept.size * wide)
    pixels = top_rows(_reach(down, kept.size, height).stop)
    return resized(pixels, kept.size, down, across)


def _reach(extent: Extent, size: int, side: int) -> slice:
    """Returns the pixels along a `side` that go into resampling this extent to `size`."""
    start, length = extent
    support = max(1, length / size)
    return slice(max(0, int(start - support)), min(side, math.ceil(start + length + support)))


def resized(pixels: Array, size: int, down: Extent, across: Extent) -> Array:
    """Resamples a box of the image to a square, as Pillow's antialiased bilinear filter does."""
    rows, columns = _reach(down, size, len(pixels)), _reach(across, size, pixels.shape[1])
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
    """Returns an extent from the start of `pixels`, kept inside them.

    Rounding may carry a box just past the last pixel, which the resizer would refuse.
    """
    start, room = extent[0] - pixels.start, pixels.stop - pixels.start
    return start, extent[1] if start + extent[1] <= room else (room - start) * (1 - 1e-12)


@cache
def flipper() -> Callable[[Array, Array], Any]:
    """Returns a function that writes its second array into its first, from right to left."""
    # OpenCV flips about eight times as fast as NumPy, which matters once the images are cached.
    try:
        import cv2

        flip = cv2.flip
    except (ImportError, AttributeError):  # not required, since its several packages clash
        return flip_with_numpy
    return lambda out, pixels: flip(pixels, 1, out)


def flip_with_numpy(out: Array, pixels: Array) -> None:
    for channel in range(3):  # twice as fast as all at once, where the inner loop is 3 long
        out[..., channel] = pixels[:, ::-1, channel]
