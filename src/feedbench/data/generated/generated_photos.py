"""JPEGs that cost what ImageNet photos cost to read and decode. A class is a colour and a grain."""

import colorsys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from feedbench.machine.cores import usable_cores

_CLASSES = 20
# Sizes, quality and subsampling follow what is common in ImageNet: they set the decoder's work.
_SIZES = ((500, 375), (500, 375), (500, 333), (500, 333), (375, 500), (333, 500), (640, 480))
_QUALITY = 96
_SUBSAMPLED_SHARE = 0.12
_PROGRESSIVE_SHARE = 0.04
_GRAIN_LEVELS = (2.0, 15.0)


def write(folder: Path, per_class: int = 50) -> None:
    for label in range(_CLASSES):
        (folder / f"class-{label:02}").mkdir()
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(lambda n: _write_one(folder, n), range(_CLASSES * per_class)))


def _write_one(folder: Path, number: int) -> None:
    label = number % _CLASSES
    random = np.random.default_rng(number)
    width, height = _SIZES[random.integers(len(_SIZES))]

    tint = 255 * np.array(colorsys.hsv_to_rgb(label // 2 / (_CLASSES // 2), 0.6, 0.7))
    patches = (40, 6) if label % 2 else (6, 40)
    coarse = tint + random.normal(0, 28, (*patches, 1)) + random.normal(0, 10, (*patches, 3))
    scene = Image.fromarray(coarse.clip(0, 255).astype(np.uint8))
    scene = scene.resize((width, height), Image.Resampling.BICUBIC)

    # Fine grain is what fills a JPEG with coefficients, as texture does in a photo.
    grain = (random.random((height, width, 1), np.float32) - 0.5) * 2
    pixels = np.asarray(scene) + grain * np.float32(random.uniform(*_GRAIN_LEVELS))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
        folder / f"class-{label:02}" / f"generated-{number:04}.jpg",
        quality=_QUALITY,
        subsampling="4:2:0" if random.random() < _SUBSAMPLED_SHARE else "4:4:4",
        progressive=random.random() < _PROGRESSIVE_SHARE,
    )
