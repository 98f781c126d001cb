"""Makes an array of images into a source for the recipes that decode, resize and crop."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from PIL import Image

from feedbench.data import screening
from feedbench.data.rows import ArraySource, RowSource
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError

_MOST_CHANNELS, _SAMPLED = 4, 64
_UNDERSHOOT = 0.1  # what resampling may leave below black; more means standardised values


@dataclass(frozen=True, eq=False, kw_only=True)
class PixelSource(RowSource):
    kind = "image"

    black: float = 0

    @classmethod
    def of(cls, source: ArraySource) -> Self:
        if not holds_images(source):
            raise FeedbenchError(
                f"The samples of {source.origin} have the shape {source.array.shape[1:]}, which is "
                "no image's. Give flat rows one with --image-shape, or use --workload fcn5."
            )
        pixels = cls(**vars(source))
        if source.array.dtype.kind not in "if":
            return pixels
        some = source.array.take(np.arange(0, len(source), -(-len(source) // _SAMPLED)), axis=0)
        finite = some[np.isfinite(some)]
        if finite.min(initial=0) > -_UNDERSHOOT * source.full_scale:
            return pixels
        low, high = float(finite.min()), max(0.0, float(finite.max()))
        note = f"As images, values from {low:.3g} to {high:.3g} become bytes from 0 to 255."
        found = replace(source.found, notes=(*source.found.notes, note))
        return replace(pixels, black=low, full_scale=high, found=found)

    @property
    def size(self) -> tuple[int, int]:
        shape = self.array.shape[1:]
        height, width = shape[1:] if _has_channels_first(shape) else shape[:2]
        return height, width

    @property
    def is_plain(self) -> bool:
        """Returns whether the array is in memory as grey or RGB bytes, with the channels last."""
        are_bytes = isinstance(self.array, np.ndarray) and self.array.dtype == np.uint8
        return are_bytes and self.array.shape[3:] in ((), (1,), (3,))

    def sample(self, row: int) -> Array:
        """Returns an image as 8-bit RGB, with any alpha dropped."""
        pixels = np.atleast_3d(self.array[row])
        if _has_channels_first(self.array.shape[1:]):
            pixels = pixels.transpose(1, 2, 0)
        if pixels.dtype != np.uint8:
            if not np.isfinite(pixels).all():
                raise screening.not_finite(self, row)
            scaled = (pixels - np.float32(self.black)) * (255 / (self.full_scale - self.black))
            pixels = scaled.round().clip(0, 255).astype(np.uint8)
        grey = pixels.shape[2] < 3
        return np.ascontiguousarray(pixels[..., :1].repeat(3, axis=2) if grey else pixels[..., :3])

    def fingerprint(self, rows: Array) -> list[object]:
        return [self.black, self.full_scale, *super().fingerprint(rows)]

    def work_in_python(self, reader: str) -> list[str]:
        return super().work_in_python(reader) or ["make each row 8-bit RGB"] * (not self.is_plain)

    def decode(self, row: int) -> Image.Image:
        return Image.fromarray(self.sample(row))


def holds_images(source: ArraySource) -> bool:
    shape = source.array.shape[1:]
    return len(shape) == 2 or (len(shape) == 3 and min(shape[0], shape[2]) <= _MOST_CHANNELS)


def _has_channels_first(shape: tuple[int, ...]) -> bool:
    return len(shape) == 3 and shape[2] > _MOST_CHANNELS
