"""Recipes lowered to NumPy and Pillow for speed. Both release the GIL, so threads can share it."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from feedbench.data.own import OwnSource
from feedbench.data.source import Array, ArraySource, SampleSource
from feedbench.data.stored import Rows
from feedbench.workloads import clips_on_host, geometry, layout, own_functions, recipe, words
from feedbench.workloads.workload import Workload

ALIGNMENT = 64  # what TensorFlow requires of a tensor's memory


def aligned_bytes(size: int) -> Array:
    memory = np.empty(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size]


def empty_batch(work: Workload, ids: Array) -> dict[str, Array]:
    """With room for what the recipe makes. x is aligned, or TensorFlow would copy it."""
    shape, dtype = layout.x_shape(work, ids), work.recipe.dtype
    x = aligned_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)
    made = {"y": np.empty(shape, np.int64)} if work.recipe.predicts_next else {}
    return {"id": ids, "x": x, **made, **layout.targets(work, ids)}


def fill_tasks(
    work: Workload, batch: Mapping[str, Array], ids: Array, epoch: int
) -> list[Callable[[], None]]:
    """Independent tasks that together write these samples into an empty batch."""
    operations, source = work.recipe.operations, work.source
    if isinstance(source, ArraySource):
        return [partial(_gather, batch, source.array, ids, operations)]
    drawn = {name: values.tolist() for name, values in work.draws(ids, epoch).items()}
    draws = [{name: drawn[name][n] for name in drawn} for n in range(len(ids))]
    samples = zip(batch["x"], ids.tolist(), draws, strict=True)
    if work.lengths is None:
        load = _load_own if isinstance(source, OwnSource) else _load_image
        return [partial(load, out, work, row, own) for out, row, own in samples]
    return [
        partial(clips_on_host.load, out, source.sample(row), frames, operations, own)
        for (out, row, own), frames in zip(samples, work.lengths[ids].tolist(), strict=True)
    ]


def _gather(
    batch: Mapping[str, Array], array: Rows, ids: Array, operations: tuple[recipe.Operation, ...]
) -> None:
    x, rows = batch["x"], array.take(ids, axis=0)
    match operations[-1]:
        case recipe.ToFloat(full_scale):
            np.multiply(rows.reshape(x.shape), np.float32(1 / full_scale), out=x)
        case recipe.Loaded():
            x[...] = rows
        case recipe.Tokenize() as rule:
            words.tokenize(x, rows, rule)
        case recipe.NextTokens(first):
            rows = rows.astype(np.int32) - first
            x[...], batch["y"][...] = rows[:, :-1], rows[:, 1:]


def _load_own(out: Array, work: Workload, row: int, draws: dict[str, Any]) -> None:
    out[...] = own_functions.augmented(work, row, work.source.sample(row), draws)


def _load_image(out: Array, work: Workload, row: int, draws: dict[str, Any]) -> None:
    assert isinstance(work.source, SampleSource)
    image, operations, box = work.source.decode(row), work.recipe.operations, None
    if recipe.find(recipe.RandomResizedCrop, operations):
        top, left, height, width = map(int, geometry.patch(image.height, image.width, draws))
        image = image.crop((left, top, left + width, top + height))
    else:
        kept = geometry.window(operations, image.height, image.width, draws)
        box = (
            kept.left * image.width / kept.resized_width,
            kept.top * image.height / kept.resized_height,
            (kept.left + kept.size) * image.width / kept.resized_width,
            (kept.top + kept.size) * image.height / kept.resized_height,
        )
    image = image.resize(out.shape[:2], Image.Resampling.BILINEAR, box)
    out[...] = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if draws.get("flip") else image
