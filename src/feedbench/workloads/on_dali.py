"""Lowers recipes to DALI operators."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from nvidia.dali import fn, math, types

from feedbench.data import audio
from feedbench.data.source import Array
from feedbench.workloads import filters, geometry, recipe


def on_rows(operations: Sequence[recipe.Operation], rows: Any, shape: tuple[int, ...]) -> Any:
    """Applies the operations to a batch of rows of this shape, held in one DALI sample."""
    for operation in operations:
        match operation:
            case recipe.Flatten():
                rows = fn.reshape(rows, shape=[-1, int(np.prod(shape))])
            case recipe.ToFloat(full_scale):
                rows = fn.normalize(rows, mean=0.0, stddev=float(full_scale))
            case recipe.NextTokens(first):
                rows = fn.cast(rows, dtype=types.INT32) - first
    return rows


def regions(
    operations: Sequence[recipe.Operation], sizes: Array, drawn: Mapping[str, Array]
) -> list[Array]:
    """Returns the corners to decode and those to resample, for images of these sizes.

    NumPy works this out for a batch in less time than one DALI operator takes to be scheduled.
    """
    if recipe.find(recipe.RandomResizedCrop, operations):
        patch = np.stack(geometry.patch(sizes[:, 0], sizes[:, 1], drawn), axis=1)
        first, last = patch[:, :2], patch[:, :2] + patch[:, 2:]
        start, end = first.copy(), last.copy()
    else:
        kept = geometry.window(operations, sizes[:, 0], sizes[:, 1], drawn, np.minimum)
        scale = sizes / np.stack([kept.resized_height, kept.resized_width], axis=1)
        start = np.stack([kept.top, kept.left], axis=1) * scale
        end = start + kept.size * scale
        reach = np.maximum(scale, 1) + 1  # of the resampling filter
        first = np.floor(start - reach).clip(0, None)
        last = np.minimum(np.ceil(end + reach), sizes)
    if "flip" in drawn:  # DALI mirrors a region whose right edge comes first
        flipped = drawn["flip"].astype(bool)
        start[flipped, 1], end[flipped, 1] = end[flipped, 1], start[flipped, 1]
    decoded = [corner.astype(np.int32) for corner in (first, last)]
    return decoded + [(corner - first).astype(np.float32) for corner in (start, end)]


def read(paths: Any) -> Any:
    return fn.io.file.read(paths, dont_use_mmap=True)  # mapping a small file costs more


def on_encoded(
    operations: Sequence[recipe.Operation], encoded: Any, corners: Sequence[Any], *, on_gpu: bool
) -> Any:
    """Decodes, crops and resizes images. `corners` are what `regions` returns."""
    like_pillow = {
        "output_type": types.RGB,
        "adjust_orientation": False,
        "jpeg_fancy_upsampling": True,  # libjpeg's way with chroma, which nvJPEG skips by default
    }
    if on_gpu:
        # nvJPEG 12 refuses a region with that upsampling, and DALI would fall back on the CPU.
        whole = fn.decoders.image(encoded, device="mixed", **like_pillow)
        return on_pixels(operations, whole, corners)
    image = fn.decoders.image_slice(encoded, device="cpu", **_region(corners), **like_pillow)
    return _resampled(operations, image, corners)


def on_pixels(operations: Sequence[recipe.Operation], image: Any, corners: Sequence[Any]) -> Any:
    return _resampled(operations, fn.slice(image, **_region(corners)), corners)


def _region(corners: Sequence[Any]) -> dict[str, Any]:
    return {"start": corners[0], "end": corners[1], "axes": [0, 1]}


def _resampled(operations: Sequence[recipe.Operation], image: Any, corners: Sequence[Any]) -> Any:
    return fn.resize(
        image,
        size=recipe.shape_after(operations)[:2],
        roi_start=corners[2],
        roi_end=corners[3],
        interp_type=types.INTERP_LINEAR,
        antialias=True,
    )


def on_clips(
    operations: Sequence[recipe.Operation], encoded: Any, mask: Sequence[Any], *, on_gpu: bool
) -> Any:
    """Turns audio files into padded MFCCs. `mask` is the first frame to zero, and how many."""
    mfcc = recipe.mfcc_of(operations)
    # The default quality is the sinc of 16 lobes.
    wave, _ = fn.decoders.audio(encoded, dtype=types.FLOAT, downmix=True, sample_rate=audio.RATE)
    power = fn.spectrogram(
        wave.gpu() if on_gpu else wave,
        nfft=mfcc.window,
        window_length=mfcc.window,
        window_step=mfcc.step,
        window_fn=filters.hann(mfcc).tolist(),
        center_windows=False,
        layout="tf",
    )
    energies = fn.mel_filter_bank(
        power, nfilter=mfcc.filters, sample_rate=audio.RATE, mel_formula="htk", normalize=False
    )
    features = fn.mfcc(
        math.log(math.max(energies, mfcc.floor)), axis=1, n_mfcc=mfcc.coefficients, normalize=True
    )
    return fn.pad(fn.erase(features, anchor=mask[0], shape=mask[1], axes=[0]), axes=[0])
