"""A Recipe says what happens to a sample, in operations that every framework can lower.

The operations' reprs go into cache keys, so changing a name or a field drops users' caches.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np


@dataclass(frozen=True)
class DecodeImage:
    """Turns a file, a record or an array's row into 8-bit RGB."""


@dataclass(frozen=True)
class ResizeAndCenterCrop:
    """Resizes the shorter side to `size`, antialiased bilinear, and keeps the central square."""

    size: int


@dataclass(frozen=True)
class RandomCrop:
    """Keeps the square at the draws `crop_top` and `crop_left`."""

    size: int


@dataclass(frozen=True)
class RandomResizedCrop:
    """Cuts out the patch that `geometry.patch` gives, and resamples it to a square, antialiased."""

    size: int


@dataclass(frozen=True)
class RandomFlip:
    """Flips an image from left to right, where the draw `flip` is 1."""


@dataclass(frozen=True)
class Flatten:
    """Lays a sample's values out along one axis."""


@dataclass(frozen=True)
class ToFloat:
    """Scales values to float32 from 0 to 1."""

    full_scale: float = 255


@dataclass(frozen=True)
class DecodeAudio:
    """Decodes a file to one channel at 16 kHz, resampled by a Hann-windowed sinc of 16 lobes."""


@dataclass(frozen=True)
class Mfcc:
    """Applies a periodic Hann window, uncentred, then power, mel filters, a floored log and DCT."""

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


PADDING, UNKNOWN, FIRST_WORD = 0, 1, 2


@dataclass(frozen=True)
class Tokenize:
    """Lowers ASCII, splits at spaces and around punctuation, numbers, and cuts or pads."""

    vocabulary: tuple[bytes, ...]
    length: int

    @cached_property
    def numbers(self) -> dict[bytes, int]:
        return {word: number for number, word in enumerate(self.vocabulary, FIRST_WORD)}


@dataclass(frozen=True)
class NextTokens:
    """Renumbers tokens from 0. All but the last are x, and all but the first are y."""

    first: int


VERSIONED = "version of "  # begins a definition that other runs can repeat


@dataclass(frozen=True)
class Loaded:
    """Stands for a user's sample as the source gives it, after any `load`."""

    shape: tuple[int | None, ...]
    dtype: np.dtype[Any]
    definition: str  # in place of its code and all that it reads, in a cache's key


@dataclass(frozen=True)
class Augment:
    """Calls a user's function with a sample and a generator seeded by `seed` and `stream`."""

    function: Callable[..., Any]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


ImageOperation = DecodeImage | ResizeAndCenterCrop | RandomCrop | RandomResizedCrop | RandomFlip
RowOperation = Flatten | ToFloat | Tokenize | NextTokens
Operation = ImageOperation | RowOperation | DecodeAudio | Mfcc | RandomTimeMask | Loaded | Augment
T = TypeVar("T")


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

    @cached_property
    def predicts_next(self) -> bool:
        """Returns whether y comes out of the recipe with x, and not from the source's labels."""
        return find(NextTokens, self.operations) is not None

    @property
    def draw_bounds(self) -> dict[str, int]:
        """Returns the name of each random draw, and how many values it can take."""
        bounds, side = {}, 0
        for operation in self.operations:
            match operation:
                case ResizeAndCenterCrop(size):
                    side = size
                case RandomCrop(size):
                    bounds["crop_top"] = bounds["crop_left"] = side - size + 1
                    side = size
                case RandomResizedCrop():
                    bounds |= {"crop_area": 921, "crop_aspect": 2001}
                    bounds |= {"crop_top": 1000, "crop_left": 1000}
                case RandomFlip():
                    bounds["flip"] = 2
                case Augment():
                    bounds |= dict.fromkeys(("seed", "stream"), 2**31 - 1)
                case RandomTimeMask():
                    bounds |= {"mask_start": 850, "mask_length": 150}
        return bounds

    @property
    def middle_draws(self) -> dict[str, int]:
        """Returns what evaluation takes for each draw: a crop at the centre, and no flip."""
        return {name: (bound - 1) // 2 for name, bound in self.draw_bounds.items()}


def dtype_after(operations: Sequence[Operation]) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(np.uint8)
    for operation in operations:
        match operation:
            case ToFloat() | Mfcc():
                dtype = np.dtype(np.float32)
            case Tokenize() | NextTokens():
                dtype = np.dtype(np.int32)
            case Loaded() | Augment():
                dtype = operation.dtype
    return dtype


def shape_after(operations: Sequence[Operation], shape: tuple[Any, ...] = ()) -> tuple[Any, ...]:
    """Returns a sample's shape after the operations. None is a length that differs by sample."""
    for operation in operations:
        match operation:
            case DecodeImage():
                shape = (None, None, 3)
            case ResizeAndCenterCrop(size) | RandomCrop(size) | RandomResizedCrop(size):
                shape = (size, size, 3)
            case Flatten():
                shape = (math.prod(shape),)
            case Mfcc(coefficients):
                shape = (None, coefficients)
            case Tokenize():
                shape = (operation.length,)
            case NextTokens():
                shape = (shape[0] - 1,)
            case Loaded() | Augment():
                shape = operation.shape
    return shape


def find(kind: type[T], operations: Sequence[Operation]) -> T | None:
    return next((operation for operation in operations if isinstance(operation, kind)), None)


def mfcc_of(operations: Sequence[Operation]) -> Mfcc:
    return next(operation for operation in operations if isinstance(operation, Mfcc))


def masked_frames(frames: Any, draws: Mapping[str, Any]) -> tuple[Any, Any]:
    """Returns the first frame to zero and the end, in Python's integers or any framework's."""
    start = frames * draws["mask_start"] // 1000
    return start, start + 1 + frames * draws["mask_length"] // 1000
