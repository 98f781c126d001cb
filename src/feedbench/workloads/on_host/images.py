"""Lowers the image recipes to the kernel, or else to other SIMD calls, for only what is kept."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
from PIL.Image import Resampling

from feedbench.data import kernel, limits
from feedbench.data.encoded import EncodedSource
from feedbench.data.jpeg import Jpeg
from feedbench.data.source import Array
from feedbench.data.span import bytes_of
from feedbench.workloads import geometry, recipe
from feedbench.workloads.on_host.base import BatchPart, Lowering, Samples
from feedbench.workloads.on_host.resampling import Side, resampled
from feedbench.workloads.workload import Workload

Draws = Mapping[str, int]
Operations = Sequence[recipe.Operation]
Sides = tuple["kernel.Side", "kernel.Side"]
Opened = tuple[int, int, Callable[[slice, slice], Array]]  # the height, the width, and a region
_CROPS_AT_ONCE, _RESIZES_AT_ONCE, _MOST_DECODED, _FEWEST_TASKS = 32, 4, 8, 8


class Images(Lowering):
    def __init__(self, work: Workload) -> None:
        super().__init__(work)
        self._cuts_patches = bool(recipe.find(recipe.RandomResizedCrop, work.recipe.operations))
        self._size = work.model.input_shape[0] or 0
        if kernel.obstacle:
            flipper()  # or the threads would race to import OpenCV

    def at_once(self, ids: Array, *, prepared: bool) -> int:
        if not prepared:
            return 1 if kernel.obstacle else min(_MOST_DECODED, -(-len(ids) // _FEWEST_TASKS))
        return _RESIZES_AT_ONCE if self._cuts_patches else _CROPS_AT_ONCE

    def prepared(self, ids: Array) -> Samples:
        # Never resampled by the kernel, so that a cache is the same with it and without.
        images = map(self._opened, ids.tolist())
        if self._cuts_patches:
            return [region(slice(None), slice(None)) for _, _, region in images]
        before = self.work.recipe.before_cache
        size = recipe.shape_after(before)[0]
        return [self._resampled(image, before, {}, size) for image in images]

    def finish(self, part: BatchPart, samples: Samples) -> None:
        self.load_the_rest(part, list(samples))

    def load(self, part: BatchPart) -> None:
        self.load_the_rest(part, [None] * len(part.ids))

    def load_the_rest(self, part: BatchPart, samples: Sequence[Array | None]) -> None:
        rows = part.ids.tolist()
        for at in range(len(rows)) if kernel.obstacle else self._rendered(part, rows, samples):
            self._write(part.x[at], rows[at], part.draws[at], samples[at])

    def _rendered(
        self, part: BatchPart, rows: list[int], samples: Sequence[Array | None]
    ) -> list[int]:
        """Makes the samples with the kernel, and returns the places of those that it left."""
        left, jobs, size = list[int](), list["kernel.Job"](), self._size
        for end, (row, draws, cached) in enumerate(zip(rows, part.draws, samples, strict=True), 1):
            jobs.append(job := self._job(row, draws, cached))
            # What another decoder made may be large, so it is not held for the others.
            if end == len(rows) or (cached is None and not isinstance(job[0], bytes)):
                start = end - len(jobs)
                undone = kernel.native.render(jobs, part.x[start:end], size, size)
                left += (start + at for at in undone)
                jobs = []
        return left

    def _job(self, row: int, draws: Draws, cached: Array | None) -> "kernel.Job":
        if cached is None:
            image, height, width = self._for_kernel(row)
        else:
            image, height, width = cached, len(cached), cached.shape[1]
        if cached is None or self._cuts_patches:
            down, across = self._sides(height, width, self.work.recipe.operations, draws)
        else:
            down = 0, height, draws["crop_top"], self._size
            across = 0, width, draws["crop_left"], self._size
        return image, down, across, draws["flip"]

    def _sides(self, height: int, width: int, operations: Operations, draws: Draws) -> Sides:
        """Returns what these operations keep of an image, down and across."""
        if self._cuts_patches:
            top, left, height, width = geometry.patch(height, width, draws, geometry.PYTHON)
            return (top, height, top, height), (left, width, left, width)
        kept = geometry.window(operations, height, width, draws)
        down, across = height / kept.resized_height, width / kept.resized_width
        top, left = kept.top * down, kept.left * across
        return (0, height, top, kept.size * down), (0, width, left, kept.size * across)

    def _for_kernel(self, row: int) -> tuple[bytes | Array, int, int]:
        """Returns a JPEG that the kernel can decode, or else the image's pixels, and its size."""
        source, encoded = self.work.source, None
        if isinstance(source, EncodedSource):
            size = kernel.native.size(encoded := bytes_of(source.encoded(row)))
            if size and 0 < size[0] * size[1] <= limits.IMAGE_PIXELS:
                return encoded, *size
        height, width, region = self._opened(row, encoded)
        return region(slice(None), slice(None)), height, width

    def _write(self, out: Array, row: int, draws: Draws, cached: Array | None) -> None:
        """Makes a sample without the kernel."""
        if cached is None or self._cuts_patches:
            image = self._opened(row) if cached is None else _whole(cached)
            kept = self._resampled(image, self.work.recipe.operations, draws, len(out))
        else:
            top, left = draws["crop_top"], draws["crop_left"]
            kept = cached[top : top + len(out), left : left + len(out)]
        if draws["flip"]:
            flipper()(out, kept)
        else:
            out[...] = kept

    def _resampled(self, image: Opened, operations: Operations, draws: Draws, size: int) -> Array:
        sides, near = [], []
        for first, seen, start, length in self._sides(image[0], image[1], operations, draws):
            sides.append(side := Side(seen, start - first, length, size))
            reach = side.reach(Resampling.BILINEAR)
            near.append(slice(first + reach.start, first + reach.stop))
        return resampled(image[2](*near), sides[0], sides[1], Resampling.BILINEAR)

    def _opened(self, row: int, encoded: bytes | None = None) -> Opened:
        source = self.work.source
        if not isinstance(source, EncodedSource):
            return _whole(source.sample(row))
        if not (jpeg := Jpeg.of(encoded or bytes_of(source.encoded(row)))):
            return _whole(np.asarray(source.decode(row)))

        def region(rows: slice, columns: slice) -> Array:
            pixels = jpeg.region(rows, columns)
            return np.asarray(source.decode(row))[rows, columns] if pixels is None else pixels

        return jpeg.height, jpeg.width, region


def _whole(pixels: Array) -> Opened:
    return len(pixels), pixels.shape[1], lambda rows, columns: pixels[rows, columns]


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
