"""Recipes lowered to DALI operators."""

from collections.abc import Mapping, Sequence
from typing import Any

from nvidia.dali import fn, math, types

from feedbench.workloads import recipe


def on_rows(operations: Sequence[recipe.Operation], rows: Any, count: int) -> Any:
    """For `count` rows of an array, held in one DALI sample."""
    for operation in operations:
        match operation:
            case recipe.Flatten():
                rows = fn.reshape(rows, shape=[count, -1])
            case recipe.ToFloat():
                rows = fn.normalize(rows, mean=0.0, stddev=255.0)
    return rows


def on_files(
    operations: Sequence[recipe.Operation], paths: Any, drawn: Mapping[str, Any], *, on_gpu: bool
) -> Any:
    encoded = fn.io.file.read(paths)
    image = fn.decoders.image(
        encoded,
        device="mixed" if on_gpu else "cpu",
        output_type=types.RGB,
        adjust_orientation=False,
        jpeg_fancy_upsampling=True,  # libjpeg's way with chroma, which nvJPEG skips by default
    )
    shape = fn.peek_image_shape(encoded, adjust_orientation=False, dtype=types.INT32)
    height, width = shape[0], shape[1]
    kept = recipe.window(operations, height, width, drawn, math.min)
    # DALI mirrors a region whose right edge comes first.
    mirrored = 0 if kept.flip is None else kept.flip * kept.size
    scale = fn.stack(height / kept.resized_height, width / kept.resized_width)
    return fn.resize(
        image,
        size=[kept.size, kept.size],
        roi_start=fn.stack(kept.top, kept.left + mirrored) * scale,
        roi_end=fn.stack(kept.top + kept.size, kept.left + kept.size - mirrored) * scale,
        interp_type=types.INTERP_LINEAR,
        antialias=True,
    )
