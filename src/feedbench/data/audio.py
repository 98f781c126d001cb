"""Decodes audio as the reference does: to float32 from -1 to 1, with the channels averaged."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray

from feedbench.data import audio_containers, limits
from feedbench.data.found import Bad, BadSample
from feedbench.data.span import Span, opened
from feedbench.data.stored import Array

RATE = 16_000  # what every clip is resampled to
_RATES = range(1_000, 384_001)
_MOST_WAV_HEADER = 1024
_PER_STEP = np.float32(1 / 32768)
_UNKNOWN_LENGTH = 2**63 - 1
_SHORTEST_FOR_DALI_S = 0.032  # it refuses a clip that is shorter than one window
_DALI_FORMATS = {"WAV": ("PCM_16", "PCM_24", "FLOAT"), "FLAC": ("PCM_16", "PCM_24")}


class Header(NamedTuple):
    samples: int
    rate: int
    native_readers: tuple[str, ...]

    @property
    def is_plain_wav(self) -> bool:
        return "tf.data" in self.native_readers


def decode(path: str) -> tuple[NDArray[np.float32], int]:
    """Returns a clip's samples and their rate, or raises BadSample."""
    with _opened(path) as (clip, _):
        wave = clip.read(dtype="float32")
        if len(wave) != clip.frames:
            raise ValueError(f"it ends after {len(wave):,} of its {clip.frames:,} samples")
        if clip.subtype in ("FLOAT", "DOUBLE") and not np.isfinite(wave).all():
            raise ValueError("some of its samples are not numbers")
        return wave if wave.ndim == 1 else wave.mean(axis=1), clip.samplerate


def decode_several(paths: Sequence[str], headers: Sequence[Header]) -> list[tuple[Array, int]]:
    """Decodes clips as `decode` does, but returns a 16-bit mono WAV's samples as they are stored.

    All the files are read first, which leaves the GIL free for other threads meanwhile.
    """
    files = [
        _start_of(path, 2 * known.samples + _MOST_WAV_HEADER) if known.is_plain_wav else b""
        for path, known in zip(paths, headers, strict=True)
    ]
    return [
        (np.frombuffer(wav, "<i2", found[1], found[0]), known.rate)
        if (found := audio_containers.plain_mono(wav)) and found[1:] == known[:2]
        else decode(path)
        for path, known, wav in zip(paths, headers, files, strict=True)
    ]


def as_floats(wave: Array) -> Array:
    return wave * _PER_STEP if wave.dtype.kind == "i" else wave


def _start_of(path: str, size: int) -> bytes:
    try:
        return Span(path, 0, size).read()
    except OSError:  # which `decode` puts into words
        return b""


def header(path: str) -> Header:
    """Returns a clip's length and rate, and the frameworks that decode it as the reference does."""
    with _opened(path) as (clip, file):
        samples, rate, readers = clip.frames, clip.samplerate, []
        if file is None:
            return Header(samples, rate, ())
        if (
            clip.subtype == "PCM_16"
            and has_short_period(rate)
            and audio_containers.is_plain_wav(file)
        ):
            readers.append("tf.data")
        # DALI's resampler has no low-pass filter, so a higher rate would alias.
        suits_dali = rate <= RATE and samples >= _SHORTEST_FOR_DALI_S * rate
        if suits_dali and clip.subtype in _DALI_FORMATS.get(clip.format, ()):
            readers.append("dali")
        return Header(samples, rate, tuple(readers))


def has_short_period(rate: int) -> bool:
    """Returns whether this rate and RATE line up often enough for a small bank of filters."""
    return rate % 25 == 0


@contextmanager
def _opened(path: str) -> Iterator[tuple[Any, BinaryIO | None]]:
    """Gives the open clip, and also its file unless that had to be repaired."""
    import soundfile  # it loads a C library, which the other workloads can do without

    try:
        # Opened here, since libsndfile would report a missing file as "System error".
        with opened(path, buffering=0) as file:
            repaired = audio_containers.repaired(file)
            file.seek(0)
            stored = file.fileno() if repaired is None else io.BytesIO(repaired)
            with soundfile.SoundFile(stored, closefd=False) as clip:
                _check(clip)
                yield clip, file if repaired is None else None
    except (OSError, ValueError, soundfile.SoundFileError) as error:
        cause = getattr(error, "strerror", None) or getattr(error, "error_string", None) or error
        raise BadSample.of(Bad(path, str(cause).removeprefix("Error : ")), "the clip") from error


def _check(clip: Any) -> None:
    if clip.samplerate not in _RATES:
        raise ValueError(f"its rate of {clip.samplerate:,} Hz is not one of audio")
    if clip.frames == _UNKNOWN_LENGTH:
        raise ValueError("it does not say how long it is, as when it was encoded into a pipe")
    if not 0 < clip.frames <= limits.CLIP_SECONDS * clip.samplerate:
        raise ValueError("it is over an hour long" if clip.frames else "it is empty")
