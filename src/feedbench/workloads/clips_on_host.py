"""The speech recipe in NumPy. Several clips go through each call, since one is too little work."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np
from numpy.fft import rfft  # NumPy's lazy import of it fails when two threads race

from feedbench.data import audio
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.workloads import filters, recipe, reference
from feedbench.workloads.lowering import Lowering, Part, Samples

# Above this many multiplications OpenBLAS starts threads, which would fight the loader's own.
_ONE_THREAD_PRODUCT = 1 << 18
_FRAMES_AT_ONCE = 800


class Clips(Lowering):
    def at_once(self, ids: Array, *, prepared: bool) -> int:
        assert self.work.lengths is not None
        tasks = 1 if prepared else -(-int(self.work.lengths[ids].sum()) // _FRAMES_AT_ONCE)
        return -(-len(ids) // tasks)

    def prepared(self, ids: Array) -> Samples:
        assert self.work.lengths is not None
        paths = list(map(self.work.source.sample, ids.tolist()))
        waves = _resampled(list(map(audio.decode_quickly, paths)))
        features = _mfccs(waves, recipe.mfcc_of(self.work.recipe.operations))
        for path, frames, listed in zip(paths, features, self.work.lengths[ids], strict=True):
            if len(frames) != listed:
                raise FeedbenchError(
                    f"{path} has changed since it was listed. Make the workload again."
                )
        return features

    def finish(self, part: Part, samples: Samples) -> None:
        # Copied as bytes, which keeps the GIL: letting it go costs more than so small a copy.
        out, frame = part.x.data.cast("B"), part.x.strides[1]
        out[:] = bytes(len(out))
        starts = range(0, len(out), part.x.strides[0])
        for start, frames, draws in zip(starts, samples, part.draws, strict=True):
            out[start : start + frames.nbytes] = frames.data.cast("B")
            if draws:
                first, end = recipe.masked_frames(len(frames), draws)
                out[start + first * frame : start + end * frame] = bytes((end - first) * frame)


def resampled(path: str) -> Array:
    return _resampled([audio.decode_quickly(path)])[0]


def _resampled(clips: Sequence[tuple[Array, int]]) -> list[Array]:
    by_rate, waves = defaultdict[int, list[int]](list), [wave for wave, _ in clips]
    for place, (_, rate) in enumerate(clips):
        by_rate[rate].append(place)
    for rate, places in by_rate.items():
        for place, wave in zip(places, _from_rate([waves[n] for n in places], rate), strict=True):
            waves[place] = wave
    return waves


def _from_rate(waves: list[Array], rate: int) -> list[Array]:
    if rate == audio.RATE or not audio.has_short_period(rate):
        return [reference.resample(wave, rate).astype(np.float32, copy=False) for wave in waves]
    bank = filters.resampling_bank(rate)
    # End to end, each from the start of a block, with silence between them.
    blocks = [0, *accumulate(-(-(len(wave) + bank.reach) // bank.hop) for wave in waves)]
    joined = np.zeros(blocks[-1] * bank.hop + 2 * bank.reach, np.float32)
    for block, wave in zip(blocks, waves, strict=False):
        joined[block * bank.hop + bank.reach :][: len(wave)] = wave
    made = _product(_windows(joined, len(bank.matrix), bank.hop), bank.matrix)
    return [
        made[first:end].ravel()[: filters.resampled_length(len(wave), rate)]
        for (first, end), wave in zip(pairwise(blocks), waves, strict=True)
    ]


def _mfccs(waves: Sequence[Array], mfcc: recipe.Mfcc) -> list[Array]:
    whole = (w if len(w) >= mfcc.window else np.pad(w, (0, mfcc.window - len(w))) for w in waves)
    each = [_windows(wave, mfcc.window, mfcc.step) for wave in whole]
    frames = np.concatenate(each)
    # NumPy stays in float32 only when it normalises, so the window undoes that beforehand.
    frames *= filters.hann(mfcc) * mfcc.window
    squares = rfft(frames, norm="forward").view(np.float32)
    np.square(squares, out=squares)
    power = squares[:, ::2] + squares[:, 1::2]
    energies = np.log(np.maximum(_product(power, filters.mel_matrix(mfcc)), mfcc.floor))
    features = _product(energies, filters.dct_matrix(mfcc))
    return [features[first:end] for first, end in pairwise([0, *accumulate(map(len, each))])]


def _windows(wave: Array, length: int, step: int) -> Array:
    shape, size = (1 + (len(wave) - length) // step, length), wave.itemsize
    return np.ndarray(shape, wave.dtype, wave, strides=(step * size, size))


def _product(rows: Array, matrix: Array) -> Array:
    """As a stack of small products in one call, so that the GIL is released once."""
    count, at_once = len(rows), max(1, _ONE_THREAD_PRODUCT // matrix.size)
    stack = np.empty((-(-count // at_once), at_once, len(matrix)), np.float32)
    flat = stack.reshape(-1, len(matrix))
    flat[:count], flat[count:] = rows, 0
    product: Array = stack @ matrix
    return product.reshape(len(flat), -1)[:count]
