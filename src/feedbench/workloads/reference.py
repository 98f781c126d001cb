"""The plain lowering that all others are checked against: one sample, one operation at a time."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from PIL import Image

from feedbench.data import images
from feedbench.data.source import Array
from feedbench.workloads import recipe


def apply(operations: Sequence[recipe.Operation], sample: Any, draws: Mapping[str, int]) -> Array:
    for operation in operations:
        match operation:
            case recipe.DecodeImage():
                sample = np.asarray(images.decode(sample))
            case recipe.ResizeAndCenterCrop(size):
                height, width = (
                    int(n * size / min(sample.shape[:2]) + 0.5) for n in sample.shape[:2]
                )
                resized = Image.fromarray(sample).resize((width, height), Image.Resampling.BILINEAR)
                sample = _crop(np.asarray(resized), (height - size) // 2, (width - size) // 2, size)
            case recipe.RandomCrop(size):
                sample = _crop(sample, draws["crop_top"], draws["crop_left"], size)
            case recipe.RandomFlip() if draws["flip"]:
                sample = sample[:, ::-1]
            case recipe.Flatten():
                sample = sample.reshape(-1)
            case recipe.ToFloat():
                sample = sample.astype(np.float32) / 255
    return np.asarray(sample)


def _crop(image: Array, top: int, left: int, size: int) -> Array:
    return image[top : top + size, left : left + size]
