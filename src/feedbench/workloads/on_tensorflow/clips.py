"""Lowers the speech recipe to TensorFlow operators."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.data import audio
from feedbench.data.encoded import ClipSource
from feedbench.workloads import filters, recipe
from feedbench.workloads.on_host.clips import resampled

_THROUGH_PYTHON = 0  # in place of a rate


def loader(source: ClipSource, operations: Sequence[recipe.Operation]) -> Callable[[Any], Any]:
    """Returns a function from a sample's id to its MFCCs."""
    paths = tf.constant([os.fsencode(path) for path in source.paths])
    odd = source.needs_reference_decoder("tf.data")
    rates = np.where(odd, _THROUGH_PYTHON, [header.rate for header in source.headers()])
    distinct, branches = np.unique(rates, return_inverse=True)
    branch_of_each = tf.constant(branches, tf.int32)

    def load(row: Any) -> Any:
        ways = [partial(_wave, tf.gather(paths, row), int(rate)) for rate in distinct]
        wave = tf.switch_case(tf.gather(branch_of_each, row), ways) if ways[1:] else ways[0]()
        return _mfcc(wave, recipe.mfcc_of(operations))

    return load


def masked(x: Any, frames: Any, drawn: Mapping[str, Any]) -> Any:
    """Zeroes the drawn frames of one clip, or of a padded batch of them."""
    start, end = recipe.masked_frames(tf.cast(frames, tf.int32), drawn)
    frame = tf.range(tf.shape(x)[-2])
    kept = (frame < start[..., None]) | (frame >= end[..., None])
    return x * tf.cast(kept, tf.float32)[..., None]


def _wave(path: Any, rate: int) -> Any:
    if rate == _THROUGH_PYTHON:
        wave = tf.numpy_function(lambda name: resampled(os.fsdecode(name)), [path], tf.float32)
        return tf.ensure_shape(wave, [None])
    wave = tf.reduce_mean(tf.audio.decode_wav(tf.io.read_file(path)).audio, axis=1)
    if rate == audio.RATE:
        return wave
    # TensorFlow has no resampler. This is a polyphase filter, as one matrix product.
    bank, samples = filters.resampling_bank(rate), tf.size(wave, tf.int64)
    after = (samples // bank.hop + 2) * bank.hop - samples - bank.reach
    blocks = tf.reshape(tf.pad(wave, [[bank.reach, after]]), [-1, bank.hop])
    overlapping = tf.concat([blocks[:-1], blocks[1:, : 2 * bank.reach]], axis=1)
    return tf.reshape(overlapping @ bank.matrix, [-1])[: filters.resampled_length(samples, rate)]


def _mfcc(wave: Any, mfcc: recipe.Mfcc) -> Any:
    wave = tf.pad(wave, [[0, tf.maximum(0, mfcc.window - tf.size(wave))]])
    spectra = tf.signal.rfft(tf.signal.frame(wave, mfcc.window, mfcc.step) * filters.hann(mfcc))
    # Real and imaginary parts lie side by side, so a filter with doubled rows adds their squares.
    parts = tf.reshape(tf.bitcast(spectra, tf.float32), [-1, mfcc.window + 2])
    energies = tf.square(parts) @ filters.mel_matrix(mfcc).repeat(2, axis=0)
    return tf.math.log(tf.maximum(energies, mfcc.floor)) @ filters.dct_matrix(mfcc)
