"""The speech recipe in NumPy, for speed."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.fft import rfft  # NumPy's lazy import of it fails when two threads race
from numpy.lib.stride_tricks import sliding_window_view

from feedbench.data import audio
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.workloads import filters, recipe, reference

# Above this many multiplications OpenBLAS starts threads, which would fight the loader's own.
_ONE_THREAD_PRODUCT = 1 << 18


def load(
    out: Array,
    path: str,
    frames: int,
    operations: Sequence[recipe.Operation],
    draws: Mapping[str, int],
) -> None:
    """Writes the clip's `frames` frames into `out`, and zeros after them."""
    features = _mfcc(resampled(path), recipe.mfcc_of(operations))
    if len(features) != frames:
        raise FeedbenchError(f"{path} has changed since it was listed. Make the workload again.")
    out[:frames], out[frames:] = features, 0
    if recipe.RandomTimeMask() in operations:
        out[slice(*recipe.masked_frames(frames, draws))] = 0


def resampled(path: str) -> Array:
    wave, rate = audio.decode(path)
    if rate == audio.RATE or not audio.has_short_period(rate):
        return reference.resample(wave, rate).astype(np.float32, copy=False)
    bank = filters.resampling_bank(rate)
    padded = np.zeros(len(wave) + bank.hop + 2 * bank.reach, np.float32)
    padded[bank.reach : bank.reach + len(wave)] = wave
    blocks = sliding_window_view(padded, len(bank.matrix))[:: bank.hop]
    return _product(blocks, bank.matrix).ravel()[: filters.resampled_length(len(wave), rate)]


def _mfcc(wave: Array, mfcc: recipe.Mfcc) -> Array:
    if len(wave) < mfcc.window:
        wave = np.pad(wave, (0, mfcc.window - len(wave)))
    frames = sliding_window_view(wave, mfcc.window)[:: mfcc.step]
    # NumPy stays in float32 only when it normalises, so the window undoes that beforehand.
    spectra = rfft(frames * (filters.hann(mfcc) * mfcc.window), norm="forward")
    power = np.square(spectra.real)
    power += np.square(spectra.imag)
    energies = np.log(np.maximum(_product(power, filters.mel_matrix(mfcc)), mfcc.floor))
    return _product(energies, filters.dct_matrix(mfcc))


def _product(rows: Array, matrix: Array) -> Array:
    """As a stack of small products in one call, so that the GIL is released once."""
    count, at_once = len(rows), max(1, _ONE_THREAD_PRODUCT // matrix.size)
    stack = np.empty((-(-count // at_once), at_once, len(matrix)), np.float32)
    flat = stack.reshape(-1, len(matrix))
    flat[:count], flat[count:] = rows, 0
    product: Array = stack @ matrix
    return product.reshape(len(flat), -1)[:count]
