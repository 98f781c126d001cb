"""Makes the fixed filters of the speech recipe, which every lowering applies in its own way."""

import math
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from feedbench.data.audio import RATE
from feedbench.data.source import Array
from feedbench.workloads.recipe import Mfcc

_LOBES = 16


def resampled_length(samples: Any, rate: Any) -> Any:
    return (samples * RATE + rate - 1) // rate


def sinc_reach(rate: int) -> int:
    return math.ceil(_LOBES * max(1, rate / RATE))


def sinc_weights(offsets: Array, rate: int) -> Array:
    """Returns the weights of input samples at these distances from an output sample."""
    cutoff = min(1, RATE / rate)
    lobes = (offsets * cutoff).clip(-_LOBES, _LOBES)
    weights: Array = cutoff * np.sinc(lobes) * np.cos(np.pi / 2 * lobes / _LOBES) ** 2
    return weights


class ResamplingBank(NamedTuple):
    """Resamples by blocks: `hop` inputs, with `reach` more on both sides, times `matrix`."""

    hop: int
    reach: int
    matrix: Array
    outputs: int  # of a block


@cache
def resampling_bank(rate: int) -> ResamplingBank:
    period, reach = rate // math.gcd(rate, RATE), sinc_reach(rate)
    hop = period * math.ceil(2 * reach / period)
    inputs, outputs = np.arange(-reach, hop + reach), np.arange(hop * RATE // rate) * rate / RATE
    matrix = sinc_weights(inputs[:, None] - outputs, rate)
    return ResamplingBank(hop, reach, matrix.astype(np.float32), len(outputs))


@cache
def hann(mfcc: Mfcc) -> Array:
    return np.hanning(mfcc.window + 1)[:-1].astype(np.float32)


@cache
def mel_matrix(mfcc: Mfcc) -> Array:
    """Returns frequencies by mel filters, which are even on HTK's scale and triangular in Hz."""
    edges = 700 * (np.geomspace(1, 1 + RATE / 2 / 700, mfcc.filters + 2) - 1)
    hertz = np.fft.rfftfreq(mfcc.window, 1 / RATE)
    triangles = [np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(mfcc.filters)]
    return np.stack(triangles, axis=1).astype(np.float32)


@cache
def dct_matrix(mfcc: Mfcc) -> Array:
    """Returns the orthonormal DCT-II, as filters by coefficients."""
    angles = np.outer(np.arange(mfcc.filters) + 0.5, np.arange(mfcc.coefficients))
    matrix: Array = np.cos(np.pi * angles / mfcc.filters)
    matrix /= np.linalg.norm(matrix, axis=0)
    return matrix.astype(np.float32)
