"""Recipes lowered to NumPy and Pillow for speed. Both release the GIL, so threads can share it."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from feedbench.data import images
from feedbench.data.source import Array, ArraySource
from feedbench.workloads import clips_on_host, layout, recipe
from feedbench.workloads.workload import Workload

ALIGNMENT = 64  # what TensorFlow requires of a tensor's memory


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def empty_x(work: Workload, ids: Array) -> Array:
    """Aligned, because TensorFlow copies any array that is not and adopts one that is."""
    shape, dtype = layout.x_shape(work, ids), work.recipe.dtype
    return aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def fill_tasks(work: Workload, x: Array, ids: Array, epoch: int) -> list[Callable[[], None]]:
    """Independent tasks that together write these samples into `x`."""
    operations, source = work.recipe.operations, work.source
    if isinstance(source, ArraySource):
        return [partial(_gather, x, source.array, ids, operations)]
    drawn = {name: values.tolist() for name, values in work.draws(ids, epoch).items()}
    draws = [{name: drawn[name][n] for name in drawn} for n in range(len(ids))]
    samples = zip(x, [source.paths[row] for row in ids], draws, strict=True)
    if work.lengths is None:
        return [partial(_load_image, out, path, operations, own) for out, path, own in samples]
    return [
        partial(clips_on_host.load, out, path, frames, operations, own)
        for (out, path, own), frames in zip(samples, work.lengths[ids].tolist(), strict=True)
    ]


def _gather(x: Array, array: Array, ids: Array, operations: tuple[recipe.Operation, ...]) -> None:
    rows = array.take(ids, axis=0).reshape(x.shape)
    if recipe.ToFloat() in operations:
        np.multiply(rows, np.float32(1 / 255), out=x)
    else:
        x[...] = rows


def _load_image(
    out: Array, path: str, operations: tuple[recipe.Operation, ...], draws: dict[str, Any]
) -> None:
    image = images.decode(path)
    kept = recipe.window(operations, image.height, image.width, draws)
    box = (
        kept.left * image.width / kept.resized_width,
        kept.top * image.height / kept.resized_height,
        (kept.left + kept.size) * image.width / kept.resized_width,
        (kept.top + kept.size) * image.height / kept.resized_height,
    )
    image = image.resize((kept.size, kept.size), Image.Resampling.BILINEAR, box)
    out[...] = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if kept.flip else image
