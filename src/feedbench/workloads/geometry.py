"""Works out which part of an image a recipe keeps, in NumPy's integers or any framework's."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from feedbench.workloads import recipe

Patch = tuple[Any, Any, Any, Any]  # the top, left, height and width of a random resized crop


class Arithmetic(NamedTuple):
    minimum: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    whole_root: Callable[[Any], Any]  # of a 64-bit integer, rounded down


NUMPY = Arithmetic(np.minimum, np.maximum, lambda n: np.sqrt(n).astype(np.int64))
PYTHON = Arithmetic(min, max, math.isqrt)


class KeptSquare(NamedTuple):
    """A KeptSquare is what is left of an image, in pixels of the whole image once resized.

    Resampling just this square gives the same pixels as resizing and then cropping, for less work.
    """

    resized_height: Any
    resized_width: Any
    top: Any
    left: Any
    size: int


def window(
    operations: Sequence[recipe.Operation],
    height: Any,
    width: Any,
    draws: Mapping[str, Any],
    minimum: Callable[[Any, Any], Any] = min,
) -> KeptSquare:
    """Returns the square that these operations keep of an image of this size."""
    top, left, side = 0, 0, 0
    for operation in operations:
        match operation:
            case recipe.ResizeAndCenterCrop(side):
                shorter = minimum(height, width)
                height, width = ((2 * n * side + shorter) // (2 * shorter) for n in (height, width))
                top, left = (height - side) // 2, (width - side) // 2
            case recipe.RandomCrop(side):
                top, left = top + draws["crop_top"], left + draws["crop_left"]
    return KeptSquare(height, width, top, left, side)


def patch(height: Any, width: Any, draws: Mapping[str, Any], using: Arithmetic = NUMPY) -> Patch:
    """Returns the patch that these draws cut from an image. A framework's integers need 64 bits."""
    area = height * width * (80 + draws["crop_area"]) // 1000
    wide, tall = 6000 + draws["crop_aspect"], 8000 - draws["crop_aspect"]  # from 3:4 to 4:3
    # Where the patch does not fit the image, torchvision draws again. This one is cut to fit.
    kept_height = using.minimum(height, using.maximum(using.whole_root(area * tall // wide), 1))
    kept_width = using.minimum(width, using.maximum(using.whole_root(area * wide // tall), 1))
    top = (height - kept_height + 1) * draws["crop_top"] // 1000
    left = (width - kept_width + 1) * draws["crop_left"] // 1000
    return top, left, kept_height, kept_width
