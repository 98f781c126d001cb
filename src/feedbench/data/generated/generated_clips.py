"""Clips of 1 to 10 s, listed shortest first as DeepSpeech lists them. A letter is a chord."""

import csv
import string
import wave
from pathlib import Path

import numpy as np

from feedbench.data.clips import manifest

_RATE = 8_000  # telephone speech, so that the recipe has resampling to do
_ALPHABET = f" '{string.ascii_lowercase}"
_LETTER_SAMPLES = 800
_LOUDNESS, _NOISE = (600, 2400), 60


def write(folder: Path, count: int = 2048, seconds: tuple[float, float] = (1, 10)) -> None:
    random = np.random.default_rng(0)
    letters = np.arange(len(_ALPHABET))[:, None]
    turns = 2 * np.pi * np.arange(_LETTER_SAMPLES) / _RATE
    chords = np.sin((250 + 130 * (letters % 7)) * turns)
    chords += 0.5 * np.sin((1400 + 450 * (letters // 7)) * turns)
    chords = (chords * np.hanning(_LETTER_SAMPLES)).astype(np.float32)
    noise = random.normal(0, _NOISE, int(2 * seconds[1] * _RATE)).astype(np.float32)

    (folder / "clips").mkdir()
    rows = []
    for number, samples in enumerate(np.linspace(*seconds, count) * _RATE):
        codes = random.integers(len(_ALPHABET), size=int(samples) // _LETTER_SAMPLES)
        transcript = " ".join("".join(_ALPHABET[code] for code in codes).split())
        sound = chords[[_ALPHABET.index(letter) for letter in transcript]].ravel()
        clip = noise[random.integers(len(noise) // 2) :][: int(samples)].copy()
        clip[: len(sound)] += sound * random.uniform(*_LOUDNESS)
        name = f"clips/generated-{number:04}.wav"
        with wave.open(str(folder / name), "wb") as file:
            file.setparams((1, 2, _RATE, len(clip), "NONE", ""))
            file.writeframes(clip.astype("<i2").tobytes())
        rows.append((name, (folder / name).stat().st_size, transcript))
    with (folder / "train.csv").open("w", newline="") as listing:
        csv.writer(listing).writerows([manifest.COLUMNS, *rows])
