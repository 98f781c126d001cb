"""The speech recipe in NumPy, a clip at a time, and in PyTorch, a padded batch at a time.

Only the filters' coefficients come from feedbench, since they define the recipe.
"""

from pathlib import Path

import numpy as np
import soundfile
from numpy.fft import rfft
from numpy.lib.stride_tricks import sliding_window_view

from feedbench.data.audio import RATE
from feedbench.workloads import filters, recipe
from rivals.libraries import pytorch, spdl_io


def fill(work, operators, x, rows, draws):
    read = _read_with_spdl if operators.startswith("spdl") else _read_with_soundfile
    transform = _with_torch if operators.endswith("torch") else _with_numpy
    waves = [read(work.source.sample(row)) for row in rows]
    rate = work.source.header(rows[0]).rate  # a corpus has one
    transform(x, waves, rate, recipe.mfcc_of(work.recipe.operations))
    for out, frames, drawn in zip(x, work.lengths[rows].tolist(), draws, strict=True):
        out[frames:] = 0
        out[slice(*recipe.masked_frames(frames, drawn))] = 0


def _read_with_soundfile(path):
    return soundfile.read(path, dtype="float32")[0]


def _read_with_spdl(path):
    io = spdl_io()
    return io.to_numpy(io.load_wav(Path(path).read_bytes()))[:, 0] * np.float32(2**-15)


def _with_numpy(x, waves, rate, mfcc):
    bank = filters.resampling_bank(rate)
    # NumPy's FFT is twice as fast in float32, which it keeps to only when it normalises.
    window = filters.hann(mfcc) * mfcc.window
    for out, wave in zip(x, waves, strict=True):
        if rate != RATE:
            blocks = sliding_window_view(_padded([wave], bank)[0], len(bank.matrix))[:: bank.hop]
            resampled = np.ascontiguousarray(blocks) @ bank.matrix
            wave = resampled.ravel()[: filters.resampled_length(len(wave), rate)]
        spectra = rfft(
            sliding_window_view(wave, mfcc.window)[:: mfcc.step] * window, norm="forward"
        )
        energies = (spectra.real**2 + spectra.imag**2) @ filters.mel_matrix(mfcc)
        out[: len(energies)] = np.log(np.maximum(energies, mfcc.floor)) @ filters.dct_matrix(mfcc)


def _with_torch(x, waves, rate, mfcc):
    torch, bank = pytorch(), filters.resampling_bank(rate)
    window, mel, dct = (
        torch.from_numpy(each(mfcc))
        for each in (filters.hann, filters.mel_matrix, filters.dct_matrix)
    )
    batch = torch.from_numpy(_padded(waves, bank))
    if rate == RATE:
        batch = batch[:, bank.reach :]
    else:
        blocks = batch.unfold(1, len(bank.matrix), bank.hop).contiguous()
        batch = (blocks @ torch.from_numpy(bank.matrix)).flatten(1)
    spectra = torch.fft.rfft(batch.unfold(1, mfcc.window, mfcc.step)[:, : x.shape[1]] * window)
    # Each filter's weight twice over adds the real and imaginary parts within the product.
    energies = torch.view_as_real(spectra).square_().flatten(2) @ mel.repeat_interleave(2, 0)
    torch.matmul(energies.clamp_(min=mfcc.floor).log_(), dct, out=torch.from_numpy(x))


def _padded(waves, bank):
    padded = np.zeros((len(waves), max(map(len, waves)) + bank.hop + 2 * bank.reach), np.float32)
    for row, wave in zip(padded, waves, strict=True):
        row[bank.reach : bank.reach + len(wave)] = wave
    return padded
