"""Lowers the speech recipe to NumPy.

Several clips go through each call. For one, passing the GIL around would cost more than the work.
"""

from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.fft import rfft  # NumPy's lazy import of it fails when two threads race

from feedbench.data import audio
from feedbench.data.encoded import ClipSource
from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.workloads import filters, recipe, reference
from feedbench.workloads.on_host.base import BatchPart, Lowering, Samples

# Above this many multiplications OpenBLAS starts threads, which would fight the loader's own.
_ONE_THREAD_PRODUCT = 1 << 18
_FRAMES_AT_ONCE = 800


class Clips(Lowering):
    def at_once(self, ids: Array, *, prepared: bool) -> int:
        assert self.work.lengths is not None
        tasks = 1 if prepared else -(-int(self.work.lengths[ids].sum()) // _FRAMES_AT_ONCE)
        return -(-len(ids) // tasks)

    def prepared(self, ids: Array) -> Samples:
        source, mfcc = self.work.source, recipe.mfcc_of(self.work.recipe.operations)
        assert isinstance(source, ClipSource) and self.work.lengths is not None
        paths, features = list(map(source.sample, rows := ids.tolist())), dict[int, Array]()
        clips = audio.decode_several(paths, list(map(source.header, rows)))
        for (rate, _), alike in _by_kind(clips).items():
            made = _mfccs(_end_to_end(list(alike.values()), rate, mfcc.window), mfcc)
            features.update(zip(alike, made, strict=True))
        for place, listed in enumerate(self.work.lengths[ids].tolist()):
            if len(features[place]) != listed:
                raise FeedbenchError(
                    f"{paths[place]} has changed since it was listed. Make the workload again."
                )
        return [features[place] for place in range(len(paths))]

    def finish(self, part: BatchPart, samples: Samples) -> None:
        # Copied as bytes, which keeps the GIL: letting it go costs more than so small a copy.
        out, frame = part.x.data.cast("B"), part.x.strides[1]
        out[:] = bytes(len(out))
        starts = range(0, len(out), part.x.strides[0])
        for start, frames, draws in zip(starts, samples, part.draws, strict=True):
            out[start : start + frames.nbytes] = frames.data.cast("B")
            if draws:
                first, end = recipe.masked_frames(len(frames), draws)
                out[start + first * frame : start + end * frame] = bytes((end - first) * frame)


class _Joined(NamedTuple):
    """Holds clips at 16 kHz, end to end in one array."""

    wave: Array
    starts: list[int]
    lengths: list[int]


def resampled(path: str) -> Array:
    (((rate, _), alike),) = _by_kind([audio.decode(path)]).items()
    joined = _end_to_end([alike[0]], rate, shortest=0)
    return joined.wave[: joined.lengths[0]]


def _by_kind(clips: Sequence[tuple[Array, int]]) -> dict[tuple[int, str], dict[int, Array]]:
    """Groups clips by rate and dtype, and keeps each under its place in the list."""
    kinds = defaultdict[tuple[int, str], dict[int, Array]](dict)
    for place, (wave, rate) in enumerate(clips):
        if not audio.has_short_period(rate):
            wave = reference.resample(audio.as_floats(wave), rate).astype(np.float32)
            rate = audio.RATE
        kinds[rate, wave.dtype.char][place] = wave
    return kinds


def _end_to_end(waves: list[Array], rate: int, shortest: int) -> _Joined:
    """Joins and resamples clips. Each starts a block, and has silence after it up to `shortest`."""
    bank, size = filters.resampling_bank(rate), waves[0].itemsize
    hop, reach, made = (1, 0, 1) if rate == audio.RATE else (bank.hop, bank.reach, bank.outputs)
    fewest = -(-shortest // made)
    blocks = [max(fewest, -(-(len(wave) + reach) // hop)) for wave in waves]
    pieces: list[Any] = [bytes(reach * size)]
    for wave, count in zip(waves, blocks, strict=True):
        pieces += wave.data, bytes((count * hop - len(wave)) * size)
    joined = audio.as_floats(np.frombuffer(b"".join([*pieces, pieces[0]]), waves[0].dtype))
    starts = [made * block for block in accumulate(blocks[:-1], initial=0)]
    lengths = [filters.resampled_length(len(wave), rate) for wave in waves]
    if rate != audio.RATE:
        joined = _product(_windows(joined, len(bank.matrix), hop), bank.matrix).ravel()
        for start, length in zip(starts, lengths, strict=True):
            if length < shortest:  # the filter rings on past a clip's end
                joined[start + length : start + shortest] = 0
    return _Joined(joined, starts, lengths)


def _mfccs(clips: _Joined, mfcc: recipe.Mfcc) -> list[Array]:
    counts = mfcc.frames(np.array(clips.lengths))
    firsts = np.cumsum(counts) - counts
    starts = np.repeat(clips.starts - firsts * mfcc.step, counts)
    frames = _windows(clips.wave, mfcc.window, 1)[starts + np.arange(len(starts)) * mfcc.step]
    # NumPy stays in float32 only when it normalises, so the window undoes that beforehand.
    frames *= filters.hann(mfcc) * mfcc.window
    squares = rfft(frames, norm="forward").view(np.float32)
    np.square(squares, out=squares)
    power = squares[:, ::2] + squares[:, 1::2]
    energies = np.log(np.maximum(_product(power, filters.mel_matrix(mfcc)), mfcc.floor))
    features = _product(energies, filters.dct_matrix(mfcc))
    return [features[first:end] for first, end in pairwise([*firsts.tolist(), len(features)])]


def _windows(wave: Array, length: int, step: int) -> Array:
    shape, size = (1 + (len(wave) - length) // step, length), wave.itemsize
    return np.ndarray(shape, wave.dtype, wave, strides=(step * size, size))


def _product(rows: Array, matrix: Array) -> Array:
    """Multiplies as a stack of small products in one call, so that the GIL is released once."""
    count, at_once = len(rows), max(1, _ONE_THREAD_PRODUCT // matrix.size)
    stack = np.empty((-(-count // at_once), at_once, len(matrix)), np.float32)
    flat = stack.reshape(-1, len(matrix))
    flat[:count], flat[count:] = rows, 0
    product: Array = stack @ matrix
    return product.reshape(len(flat), -1)[:count]
