"""A Recipe says what happens to a sample, in operations that every framework can lower."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class DecodeImage:
    """A file to 8-bit RGB."""


@dataclass(frozen=True)
class ResizeAndCenterCrop:
    """Antialiased bilinear resize of the shorter side to `size`, then the central square."""

    size: int


@dataclass(frozen=True)
class RandomCrop:
    """A square at the draws `crop_top` and `crop_left`."""

    size: int


@dataclass(frozen=True)
class RandomFlip:
    """Left to right, where the draw `flip` is 1."""


@dataclass(frozen=True)
class Flatten:
    pass


@dataclass(frozen=True)
class ToFloat:
    """Bytes to float32 from 0 to 1."""


@dataclass(frozen=True)
class DecodeAudio:
    """A file to one channel at 16 kHz, resampled by a Hann-windowed sinc of 16 lobes."""


@dataclass(frozen=True)
class Mfcc:
    """A periodic Hann window with no centring, power, mel filters, a floored log, and the DCT."""

    coefficients: int
    window: int  # in samples, as is `step`
    step: int
    filters: int = 40
    floor: float = 1e-6

    def frames(self, samples: Any) -> Any:
        return 1 + np.maximum(0, samples - self.window) // self.step


@dataclass(frozen=True)
class RandomTimeMask:
    """Zeroes frames. The draws `mask_start` and `mask_length` are in thousandths of the clip."""


ImageOperation = DecodeImage | ResizeAndCenterCrop | RandomCrop | RandomFlip
Operation = ImageOperation | Flatten | ToFloat | DecodeAudio | Mfcc | RandomTimeMask


@dataclass(frozen=True)
class Recipe:
    before_cache: tuple[Operation, ...]
    after_cache: tuple[Operation, ...]  # what is random, or makes a sample larger

    @property
    def operations(self) -> tuple[Operation, ...]:
        return self.before_cache + self.after_cache

    @property
    def dtype(self) -> np.dtype[Any]:
        return dtype_after(self.operations)

    @property
    def draw_bounds(self) -> dict[str, int]:
        """The name of each random draw, and how many values it can take."""
        bounds, side = {}, 0
        for operation in self.operations:
            match operation:
                case ResizeAndCenterCrop(size):
                    side = size
                case RandomCrop(size):
                    bounds["crop_top"] = bounds["crop_left"] = side - size + 1
                    side = size
                case RandomFlip():
                    bounds["flip"] = 2
                case RandomTimeMask():
                    bounds |= {"mask_start": 850, "mask_length": 150}
        return bounds


def dtype_after(operations: Sequence[Operation]) -> np.dtype[Any]:
    floats = any(isinstance(operation, ToFloat | Mfcc) for operation in operations)
    return np.dtype(np.float32 if floats else np.uint8)


def shape_after(operations: Sequence[Operation], shape: tuple[Any, ...] = ()) -> tuple[Any, ...]:
    """None is a length that differs between samples."""
    for operation in operations:
        match operation:
            case ResizeAndCenterCrop(size) | RandomCrop(size):
                shape = (size, size, 3)
            case Flatten():
                shape = (math.prod(shape),)
            case Mfcc(coefficients):
                shape = (None, coefficients)
    return shape


def mfcc_of(operations: Sequence[Operation]) -> Mfcc:
    return next(operation for operation in operations if isinstance(operation, Mfcc))


def masked_frames(frames: Any, draws: Mapping[str, Any]) -> tuple[Any, Any]:
    """The start and the end, in Python's integers or any framework's."""
    start = frames * draws["mask_start"] // 1000
    return start, start + 1 + frames * draws["mask_length"] // 1000


@dataclass(frozen=True)
class Window:
    """The square that is left of an image, in pixels of the whole image once resized.

    Resampling just this square gives the same pixels as resizing and then cropping, for less work.
    """

    resized_height: Any
    resized_width: Any
    top: Any
    left: Any
    size: int
    flip: Any  # None when the operations never flip


def window(
    operations: Sequence[Operation],
    height: Any,
    width: Any,
    draws: Mapping[str, Any],
    minimum: Callable[[Any, Any], Any] = min,
) -> Window:
    """Takes Python integers or any framework's, given that framework's `minimum`."""
    top, left, side, flip = 0, 0, 0, None
    for operation in operations:
        match operation:
            case ResizeAndCenterCrop(side):
                shorter = minimum(height, width)
                height, width = ((2 * n * side + shorter) // (2 * shorter) for n in (height, width))
                top, left = (height - side) // 2, (width - side) // 2
            case RandomCrop(side):
                top, left = top + draws["crop_top"], left + draws["crop_left"]
            case RandomFlip():
                flip = draws["flip"]
    return Window(height, width, top, left, side, flip)
