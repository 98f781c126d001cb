"""A Picture is an image's source and the steps taken on it, and can render any part of itself."""

import io
import threading
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Protocol

import numpy as np
from PIL import Image

from feedbench.data import kernel
from feedbench.data.jpeg import Jpeg
from feedbench.data.source import Array
from feedbench.workloads.on_host import resampling

MIRROR, UPSIDE_DOWN = Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.FLIP_TOP_BOTTOM
_BILINEAR = Image.Resampling.BILINEAR
_SMALL_FILE_BYTES = 500_000
_ALL = slice(None)


class Source(Protocol):
    def decoded(self, rows: slice, columns: slice) -> Array:
        """Returns these pixels, as RGB bytes."""


class Decoded(NamedTuple):
    pixels: Array

    def decoded(self, rows: slice, columns: slice) -> Array:
        return self.pixels[rows, columns]


class Encoded:
    """An image file's bytes. An ordinary JPEG is decoded only where it is needed."""

    def __init__(self, encoded: bytes, jpeg: Jpeg | None) -> None:
        self._encoded, self._jpeg = encoded, jpeg
        self._pixels: Array | None = None
        self._lock, self.is_small = threading.Lock(), len(encoded) < _SMALL_FILE_BYTES
        self.views = 0  # how many pictures of it were rendered
        self.is_wanted_whole = False  # as when several views are cut from it
        self.has_failed = False

    def decoded(self, rows: slice, columns: slice) -> Array:
        with self._lock:
            self.views += 1
            if (whole := self._pixels) is None:
                is_kept = self.is_wanted_whole or self.views > 1
                part = (_ALL, _ALL) if is_kept else (rows, columns)
                pixels = self._jpeg.region(*part) if self._jpeg else None
                if pixels is not None and not is_kept:
                    return pixels
                whole = np.asarray(self._by_pillow()) if pixels is None else pixels
                self._pixels = whole if is_kept else None
            return whole[rows, columns]

    def shortened(self, picture: "Picture", *, is_exact: bool) -> "Picture":
        """Returns an equal picture with fewer steps, if a cache has taken its first ones."""
        return picture

    def opened(self) -> Image.Image:
        return Image.open(io.BytesIO(self._encoded))

    def by_pillow(self) -> Image.Image:
        self.views += 1
        return self._by_pillow()

    def _by_pillow(self) -> Image.Image:
        try:
            return Image.Image.convert(self.opened(), "RGB")
        except Exception:
            self.has_failed = True
            raise


class Crop(NamedTuple):
    top: int
    left: int
    height: int
    width: int


class Resize(NamedTuple):
    before: tuple[int, int]  # the height and the width
    after: tuple[int, int]
    filter: Image.Resampling


@dataclass(frozen=True)
class Picture:
    """A source and its steps. Flips commute with those, so they are done last, while writing."""

    source: Source
    height: int
    width: int
    steps: tuple[Crop | Resize, ...] = ()
    is_mirrored: bool = False
    is_upside_down: bool = False
    # Pillow's last resize of the source, by its steps, since TenCrop cuts many views from one.
    resize_made: dict[object, Image.Image] = field(default_factory=dict, compare=False)

    @property
    def is_resized(self) -> bool:
        return any(isinstance(step, Resize) for step in self.steps)

    def cropped(self, top: int, left: int, height: int, width: int) -> "Picture":
        top = self.height - top - height if self.is_upside_down else top
        left = self.width - left - width if self.is_mirrored else left
        return self._then(Crop(top, left, height, width), height, width)

    def resized(self, height: int, width: int, filter: Image.Resampling) -> "Picture":
        if (height, width) == (self.height, self.width):
            return self
        return self._then(Resize((self.height, self.width), (height, width), filter), height, width)

    def _then(self, step: Crop | Resize, height: int, width: int) -> "Picture":
        rest = self.is_mirrored, self.is_upside_down, self.resize_made
        return Picture(self.source, height, width, (*self.steps, step), *rest)

    def mirrored(self) -> "Picture":
        rest = not self.is_mirrored, self.is_upside_down, self.resize_made
        return Picture(self.source, self.height, self.width, self.steps, *rest)

    def upside_down(self) -> "Picture":
        rest = self.is_mirrored, not self.is_upside_down, self.resize_made
        return Picture(self.source, self.height, self.width, self.steps, *rest)

    def unflipped(self) -> Array:
        """Returns its pixels before any flip. They may be the source's own, so leave them alone.

        About a quarter of those that were resized are one level from Pillow's.
        """
        short = self.shortened(is_exact=False)
        return _region(short.source, short.steps, slice(0, self.height), slice(0, self.width))

    def render(self, out: Array, tone: list[list[float]]) -> bool:
        """Writes float32 planes with the kernel, or returns False unless a resize comes last.

        `tone` has each channel's scale, and then its offset.
        """
        last = self.steps[-1] if self.steps else None
        if kernel.obstacle or self.is_upside_down or not isinstance(last, Resize):
            return False
        if last.filter != _BILINEAR:
            return False
        height, width = last.before
        pixels = _region(self.source, self.steps[:-1], slice(0, height), slice(0, width))
        job = pixels, (0, height, 0, height), (0, width, 0, width), self.is_mirrored
        return not kernel.native.render([job], out, self.height, self.width, tone)

    def shortened(self, *, is_exact: bool) -> "Picture":
        """Returns an equal picture that begins from what a cache keeps. Each call is counted."""
        source = self.source
        return source.shortened(self, is_exact=is_exact) if isinstance(source, Encoded) else self

    def by_pillow(self) -> Image.Image:
        """Returns exactly Pillow's image, for code that could make much of a small difference."""
        if (short := self.shortened(is_exact=True)) is not self:
            return short.by_pillow()
        image = self.flipped(self._after(self.steps))
        return image.copy() if image is self.resize_made.get(self.steps) else image

    def _after(self, steps: tuple[Crop | Resize, ...]) -> Image.Image:
        if not steps:
            if isinstance(self.source, Encoded) and not self.source.is_wanted_whole:
                return self.source.by_pillow()
            return Image.fromarray(self.source.decoded(_ALL, _ALL))
        if isinstance(last := steps[-1], Resize):
            if (image := self.resize_made.get(steps)) is None:
                image = self._after(steps[:-1]).resize(last.after[::-1], last.filter)
                self.resize_made.clear()
                self.resize_made[steps] = image
            return image
        top, left, height, width = last
        if all(isinstance(step, Crop) for step in steps):
            return Image.fromarray(_region(self.source, steps, slice(0, height), slice(0, width)))
        return self._after(steps[:-1]).crop((left, top, left + width, top + height))

    def flipped(self, image: Image.Image) -> Image.Image:
        image = image.transpose(MIRROR) if self.is_mirrored else image
        return image.transpose(UPSIDE_DOWN) if self.is_upside_down else image


def _region(source: Source, steps: tuple[Crop | Resize, ...], rows: slice, columns: slice) -> Array:
    """Returns a part of the image that the steps lead to. No step makes more than is needed."""
    if not steps:
        return source.decoded(rows, columns)
    earlier, last = steps[:-1], steps[-1]
    if isinstance(last, Crop):
        return _region(source, earlier, _moved(rows, last.top), _moved(columns, last.left))
    down, across = map(resampling.Side.kept, last.before, last.after, (rows, columns))
    near = _region(source, earlier, down.reach(last.filter), across.reach(last.filter))
    if last.filter == _BILINEAR or _goes_down_first(last):
        return resampling.resampled(near, down, across, last.filter)
    # A sharper filter overshoots and is clipped after each pass, so their order must be Pillow's.
    narrowed = resampling.resampled(near, _unchanged(len(near)), across, last.filter)
    return resampling.resampled(narrowed, down, _unchanged(across.size), last.filter)


def _unchanged(size: int) -> resampling.Side:
    return resampling.Side(size, 0, size, size)


def _goes_down_first(resize: Resize) -> bool:
    rows_lost, columns_lost = (old - new for old, new in zip(*resize[:2], strict=True))
    return rows_lost > max(0, 2 * columns_lost) and _pillow_chooses_its_order()


@cache
def _pillow_chooses_its_order() -> bool:
    """Returns whether this Pillow resamples a tall image down first. Older ones never do."""
    tall = Image.fromarray(np.random.default_rng(0).integers(0, 256, (64, 9), np.uint8))
    return tall.resize((9, 8)).resize((8, 8)) == tall.resize((8, 8))


def _moved(part: slice, by: int) -> slice:
    return slice(part.start + by, part.stop + by)
