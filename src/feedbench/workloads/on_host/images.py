"""Lowers the image recipes to SIMD calls. Only the part that a recipe keeps is resampled."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL.Image import Resampling

from feedbench.data.encoded import EncodedSource
from feedbench.data.jpeg import Jpeg
from feedbench.data.source import Array
from feedbench.data.span import bytes_of
from feedbench.workloads import geometry, recipe
from feedbench.workloads.on_host.base import BatchPart, Lowering, Samples
from feedbench.workloads.on_host.resampling import Side, resampled
from feedbench.workloads.workload import Workload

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
        if not isinstance(source, EncodedSource):
            return _whole(source.sample(row))
        if not (jpeg := Jpeg.of(bytes_of(source.encoded(row)))):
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
    return resized(patch, Side(height, 0, height, size), Side(width, 0, width, size))


def _window(image: Opened, operations: Sequence[recipe.Operation], draws: Draws) -> Array:
    height, width, top_rows = image
    kept = geometry.window(operations, height, width, draws)
    down = Side.kept(height, kept.resized_height, slice(kept.top, kept.top + kept.size))
    across = Side.kept(width, kept.resized_width, slice(kept.left, kept.left + kept.size))
    rows, columns = down.reach(Resampling.BILINEAR), across.reach(Resampling.BILINEAR)
    return resized(top_rows(rows.stop)[rows, columns], down, across)


def resized(near: Array, down: Side, across: Side) -> Array:
    return resampled(near, down, across, Resampling.BILINEAR)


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
