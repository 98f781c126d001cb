"""Applies a recipe plainly, an operation at a time. Every other lowering is checked against it."""

import math
import string
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from feedbench.data import audio, images
from feedbench.data.own import as_sample
from feedbench.data.source import Array
from feedbench.workloads import filters, geometry, recipe

IMAGE_TOLERANCE = 1.0  # mean absolute error of each image, in 255ths of full scale
MOST_RESIZED_PIXELS = 10_000_000  # a sliver of an image would grow to gigabytes


def apply(operations: Sequence[recipe.Operation], sample: Any, draws: Mapping[str, int]) -> Array:
    for operation in operations:
        match operation:
            case recipe.DecodeImage():
                sample = np.asarray(
                    sample if isinstance(sample, np.ndarray) else images.decode(sample)
                )
            case recipe.ResizeAndCenterCrop(size):
                sample = resized_centre(Image.fromarray(sample), size)
            case recipe.RandomCrop(size):
                sample = _crop(sample, draws["crop_top"], draws["crop_left"], size)
            case recipe.RandomResizedCrop(size):
                top, left, height, width = geometry.patch(sample.shape[0], sample.shape[1], draws)
                patch = Image.fromarray(sample[top : top + height, left : left + width])
                sample = np.asarray(patch.resize((size, size), Image.Resampling.BILINEAR))
            case recipe.RandomFlip() if draws["flip"]:
                sample = sample[:, ::-1]
            case recipe.Flatten():
                sample = sample.reshape(-1)
            case recipe.ToFloat(full_scale):
                sample = sample.astype(np.float32) / np.float32(full_scale)
            case recipe.Tokenize():
                sample = _tokens(sample, operation)
            case recipe.NextTokens(first):
                sample = sample.astype(np.int32) - first
            case recipe.Augment(function):
                random = np.random.default_rng([draws["seed"], draws["stream"]])
                sample = as_sample(function(np.array(sample), random))  # it may change its copy
            case recipe.DecodeAudio():
                sample = resample(*audio.decode(sample))
            case recipe.Mfcc():
                sample = _mfcc(sample, operation)
            case recipe.RandomTimeMask():
                sample[slice(*recipe.masked_frames(len(sample), draws))] = 0
    return np.asarray(sample)


def resample(wave: Array, rate: int) -> Array:
    if rate == audio.RATE:
        return wave
    common, reach = math.gcd(rate, audio.RATE), filters.sinc_reach(rate)
    inputs, outputs = rate // common, audio.RATE // common  # after which the pattern repeats
    around = sliding_window_view(np.pad(wave.astype(np.float64), reach), 2 * reach + 1)
    resampled = np.empty(filters.resampled_length(len(wave), rate))
    for phase in range(min(outputs, len(resampled))):
        whole, part = divmod(phase * inputs, outputs)
        weights = filters.sinc_weights(np.arange(-reach, reach + 1) - part / outputs, rate)
        resampled[phase::outputs] = np.einsum("nk,k->n", around[whole::inputs], weights)
    return resampled


def _mfcc(wave: Array, mfcc: recipe.Mfcc) -> Array:
    wave = np.pad(wave.astype(np.float64), (0, max(0, mfcc.window - len(wave))))
    frames = sliding_window_view(wave, mfcc.window)[:: mfcc.step]
    power = np.abs(np.fft.rfft(frames * filters.hann(mfcc))) ** 2
    energies = np.log(np.maximum(power @ filters.mel_matrix(mfcc), mfcc.floor))
    coefficients: Array = energies @ filters.dct_matrix(mfcc)
    return coefficients.astype(np.float32)


def resized_centre(image: Image.Image, size: int) -> Array:
    width, height = (int(n * size / min(image.size) + 0.5) for n in image.size)
    top, left = (height - size) // 2, (width - size) // 2
    if width * height <= MOST_RESIZED_PIXELS:
        resized = image.resize((width, height), Image.Resampling.BILINEAR)
        return _crop(np.asarray(resized), top, left, size)
    across, down = image.width / width, image.height / height
    box = (left * across, top * down, (left + size) * across, (top + size) * down)
    return np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, box))


def _tokens(text: bytes, rule: recipe.Tokenize) -> Array:
    for mark in string.punctuation.replace("'", ""):
        text = text.replace(mark.encode(), f" {mark} ".encode())
    numbers = [rule.numbers.get(word, recipe.UNKNOWN) for word in text.lower().split()]
    return np.array((numbers + [recipe.PADDING] * rule.length)[: rule.length], np.int32)


def _crop(image: Array, top: int, left: int, size: int) -> Array:
    return image[top : top + size, left : left + size]
