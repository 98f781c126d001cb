"""The reference audio decoder: float32 from -1 to 1, with the channels averaged."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedbench.data import limits
from feedbench.data.found import Bad, BadSample

RATE = 16_000  # what every clip is resampled to
_RATES = range(1_000, 384_001)
_SHORTEST_FOR_DALI_S = 0.032  # it refuses a clip that is shorter than one window
_DALI_FORMATS = {"WAV": ("PCM_16", "PCM_24", "FLOAT"), "FLAC": ("PCM_16", "PCM_24")}


class Header(NamedTuple):
    samples: int
    rate: int
    native_readers: tuple[str, ...]


def decode(path: str) -> tuple[NDArray[np.float32], int]:
    """The samples and their rate."""
    with _opened(path) as clip:
        wave = clip.read(dtype="float32")
        if len(wave) != clip.frames:
            raise ValueError(f"it ends after {len(wave):,} of its {clip.frames:,} samples")
        return wave if wave.ndim == 1 else wave.mean(axis=1), clip.samplerate


def header(path: str) -> Header:
    with _opened(path) as clip:
        samples, rate, readers = clip.frames, clip.samplerate, []
        if clip.subtype == "PCM_16" and has_short_period(rate) and _is_plain_wav(path):
            readers.append("tf.data")
        # DALI's resampler has no low-pass filter, so a higher rate would alias.
        suits_dali = rate <= RATE and samples >= _SHORTEST_FOR_DALI_S * rate
        if suits_dali and clip.subtype in _DALI_FORMATS.get(clip.format, ()):
            readers.append("dali")
        return Header(samples, rate, tuple(readers))


def has_short_period(rate: int) -> bool:
    """Whether this rate and RATE line up often enough for one small bank of resampling filters."""
    return rate % 25 == 0


def _is_plain_wav(path: str) -> bool:
    """TensorFlow wants a short format chunk first, and chunks that add up to the file exactly."""
    with Path(path).open("rb") as file:
        start, size = file.read(22), os.fstat(file.fileno()).st_size
        formats = (struct.pack("<IH", length, 1) for length in (16, 18))
        if start[:4] != b"RIFF" or start[8:16] != b"WAVEfmt " or start[16:] not in formats:
            return False
        position = 12
        while position + 8 <= size:
            file.seek(position + 4)
            position += 8 + int.from_bytes(file.read(4), "little")
        return position == size


@contextmanager
def _opened(path: str) -> Iterator[Any]:
    import soundfile  # it loads a C library, which the other workloads can do without

    try:
        # Opened here, since libsndfile would report a missing file as "System error".
        with (
            Path(path).open("rb", buffering=0) as file,
            soundfile.SoundFile(file.fileno(), closefd=False) as clip,
        ):
            if clip.samplerate not in _RATES:
                raise ValueError(f"its rate of {clip.samplerate:,} Hz is not one of audio")
            if not 0 < clip.frames <= limits.CLIP_SECONDS * clip.samplerate:
                raise ValueError("it is over an hour long" if clip.frames else "it is empty")
            yield clip
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "error_string", None) or error
        raise BadSample.of(Bad(path, str(cause)), "the clip") from error
