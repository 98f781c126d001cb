"""Lowers the image recipes to torchvision's v2 functions.

It resizes bytes in a tensor whose channels are last in memory, which is the layout that PyTorch has
a SIMD kernel for. That takes about a third of the time that Pillow does.
"""

from collections.abc import Mapping
from typing import Any

import torch
from PIL import Image
from torchvision.transforms.v2 import functional

from feedbench.workloads import geometry, recipe, reference


def transformed(steps: recipe.Recipe, image: Image.Image, draws: Mapping[str, int]) -> Any:
    """Returns a decoded image after the recipe, as a tensor of height, width and channels."""
    x: Any = image
    for operation in steps.operations:
        match operation:
            case recipe.ResizeAndCenterCrop(size):
                x = _resized_centre(x, size)
            case recipe.RandomCrop(size):
                x = functional.crop(x, draws["crop_top"], draws["crop_left"], size, size)
            case recipe.RandomResizedCrop(size):
                # Pillow crops first, so that only the patch is copied into a tensor.
                x = functional.crop(x, *geometry.patch(x.height, x.width, draws, geometry.PYTHON))
                x = functional.resize(functional.pil_to_tensor(x), [size, size], antialias=True)
            case recipe.RandomFlip() if draws["flip"]:
                x = functional.horizontal_flip(x)
    return x.permute(1, 2, 0)


def _resized_centre(image: Image.Image, size: int) -> Any:
    # The sizes are spelled out, since `resize` and `center_crop` would round them another way.
    kept = geometry.window([recipe.ResizeAndCenterCrop(size)], image.height, image.width, {})
    whole = [kept.resized_height, kept.resized_width]
    if whole[0] * whole[1] > reference.MOST_RESIZED_PIXELS:
        return torch.tensor(reference.resized_centre(image, size)).permute(2, 0, 1)
    resized = functional.resize(functional.pil_to_tensor(image), whole, antialias=True)
    return functional.crop(resized, kept.top, kept.left, size, size)
