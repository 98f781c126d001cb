"""Writes the built-in data, which is the same on every run."""

import colorsys
import csv
import json
import string
import wave
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from feedbench.data.readers import deepspeech, idx
from feedbench.data.stored import Array
from feedbench.data.text.characters import Alphabet
from feedbench.machine.cores import usable_cores

# Digits
_SIDE = 28
_OVERSAMPLING = 3
_MAX_SHIFT = 2
_DRAWINGS_PER_DIGIT = 400
# Each digit is one stroke through points "xy" on a 10 x 10 grid.
_STROKES = (
    "40 22 15 27 49 77 85 72 40",
    "32 50 55 59",
    "22 40 71 73 46 19 89",
    "21 50 72 44 76 78 59 28",
    "69 60 16 86",
    "80 30 24 54 76 78 59 28",
    "70 32 16 29 69 77 55 16",
    "10 80 64 39",
    "50 21 23 76 78 49 28 26 73 71 50",
    "73 45 23 21 50 71 73 59",
)

# Photos
_PHOTO_CLASSES = 20
# Sizes, quality and subsampling follow what is common in ImageNet: they set the decoder's work.
_SIZES = ((500, 375), (500, 375), (500, 333), (500, 333), (375, 500), (333, 500), (640, 480))
_QUALITY = 96
_SUBSAMPLED_SHARE = 0.12
_PROGRESSIVE_SHARE = 0.04
_GRAIN_LEVELS = (2.0, 15.0)

# Clips
_RATE = 8_000  # telephone speech, so that the recipe has resampling to do
_ALPHABET = f" '{string.ascii_lowercase}"
_LETTER_SAMPLES = 800
_LOUDNESS, _NOISE = (600, 2400), 60

# Sentences, the play and their words
_POLARITIES = ("negative", "positive")
_SENTENCE_WORDS, _LONGEST = 22_500, 56  # about 19,000 of the words come up
_CUES_PER_CLASS, _CUE_SHARE = 60, 0.12

_PLAY_WORDS, _SPEAKERS = 12_000, 40
# What follows a word, and how often. A blank line brings in the next speaker.
_GAPS = {
    " ": 700, ", ": 70, "\n": 60, ",\n": 40, ".\n\n": 25, "?\n\n": 8, "!\n\n": 6, ". ": 15,
    ";\n": 15, "'s ": 15, "-": 8, " & ": 1, " $3 ": 1,
}  # fmt: skip

_ONSETS = ("", *"bcdfghjklmnprstvwyz", "qu", "th", "sh", "ch", "st", "tr", "br", "pl")
_VOWELS = (*"aeiou", "ee", "ou")
_ENDS = ("", "", "", *"nrstdlx")


def write_digits(folder: Path, count: int = 60_000) -> None:
    """Writes digits drawn from jittered pen strokes, in MNIST's size and format."""
    random = np.random.default_rng(0)
    drawings = np.array(
        [[_draw_digit(stroke, random) for _ in range(_DRAWINGS_PER_DIGIT)] for stroke in _STROKES]
    )
    # Drawing is slow, so each sample is one of the drawings, shifted and with its own ink.
    padded = np.pad(drawings, [(0, 0), (0, 0), (_MAX_SHIFT,) * 2, (_MAX_SHIFT,) * 2])
    shifts = np.lib.stride_tricks.sliding_window_view(padded, (_SIDE, _SIDE), axis=(2, 3))
    labels, drawing, top, left = (random.integers(n, size=count) for n in shifts.shape[:4])
    ink = random.integers(200, 257, size=(count, 1, 1), dtype=np.uint16)
    idx.write(folder / "train-images-idx3-ubyte", shifts[labels, drawing, top, left] * ink >> 8)
    idx.write(folder / "train-labels-idx1-ubyte", labels)


def _draw_digit(stroke: str, random: np.random.Generator) -> Array:
    points = np.array([[int(x), int(y)] for x, y in map(list, stroke.split())]) - 4.5
    points += random.normal(0, 0.3, points.shape)
    slant = np.diag([1.7, 1.9]) + random.normal(0, 0.15, (2, 2))
    points = (points @ slant + _SIDE / 2) * _OVERSAMPLING
    canvas = Image.new("L", (_SIDE * _OVERSAMPLING,) * 2)
    width = int(random.integers(5, 10))
    ImageDraw.Draw(canvas).line(points.ravel().tolist(), fill=255, width=width, joint="curve")
    return np.asarray(canvas.reduce(_OVERSAMPLING))


def write_photos(folder: Path, per_class: int = 50) -> None:
    """Writes JPEGs that cost what ImageNet's do to decode. A class is a colour and a grain."""
    for label in range(_PHOTO_CLASSES):
        (folder / f"class-{label:02}").mkdir()
    with ThreadPoolExecutor(usable_cores()) as pool:
        list(pool.map(lambda n: _write_photo(folder, n), range(_PHOTO_CLASSES * per_class)))


def _write_photo(folder: Path, number: int) -> None:
    label = number % _PHOTO_CLASSES
    random = np.random.default_rng(number)
    width, height = _SIZES[random.integers(len(_SIZES))]

    tint = 255 * np.array(colorsys.hsv_to_rgb(label // 2 / (_PHOTO_CLASSES // 2), 0.6, 0.7))
    patches = (40, 6) if label % 2 else (6, 40)
    coarse = tint + random.normal(0, 28, (*patches, 1)) + random.normal(0, 10, (*patches, 3))
    scene = Image.fromarray(coarse.clip(0, 255).astype(np.uint8))
    scene = scene.resize((width, height), Image.Resampling.BICUBIC)

    # Fine grain is what fills a JPEG with coefficients, as texture does in a photo.
    grain = (random.random((height, width, 1), np.float32) - 0.5) * 2
    pixels = np.asarray(scene) + grain * np.float32(random.uniform(*_GRAIN_LEVELS))
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(
        folder / f"class-{label:02}" / f"generated-{number:04}.jpg",
        quality=_QUALITY,
        subsampling="4:2:0" if random.random() < _SUBSAMPLED_SHARE else "4:4:4",
        progressive=random.random() < _PROGRESSIVE_SHARE,
    )


def write_clips(folder: Path, count: int = 2048, seconds: tuple[float, float] = (1, 10)) -> None:
    """Writes clips and lists them shortest first, as DeepSpeech does. A letter is a chord."""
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
        csv.writer(listing).writerows([deepspeech.COLUMNS, *rows])


def write_sentences(folder: Path, count: int = 10_662) -> None:
    """Writes two classes of made-up sentences, sized like the sentence polarity corpus."""
    random = np.random.default_rng(0)
    words = _vocabulary(random, _SENTENCE_WORDS)
    cues = random.choice(np.arange(100, 2000), (len(_POLARITIES), _CUES_PER_CLASS), replace=False)
    for label, name in enumerate(_POLARITIES):
        lengths = random.normal(21, 9.5, len(range(label, count, len(_POLARITIES))))
        lengths = lengths.round().clip(2, _LONGEST).astype(int)
        lengths[:1] = _LONGEST
        ranks = _zipf(random, _SENTENCE_WORDS, lengths.sum())
        # What a model can learn: each class has words of its own, which the other seldom uses.
        is_cue = random.random(len(ranks)) < _CUE_SHARE
        ranks[is_cue] = cues[label, _zipf(random, _CUES_PER_CLASS, is_cue.sum())]
        sentences = np.split(words[ranks], lengths.cumsum())[:-1]
        (folder / f"{name}.txt").write_text("".join(f"{' '.join(each)}\n" for each in sentences))


def write_corpus(folder: Path, characters: int = 1_115_394) -> None:
    """Writes a made-up play the size of Tiny Shakespeare, as torch-rnn's preprocess.py would."""
    import h5py  # it is slow to import, and most runs do without it

    alphabet = Alphabet()
    tokens = alphabet.encode(_play(characters)) + np.uint8(1)
    held_out = characters // 10
    splits = np.split(tokens, [characters - 2 * held_out, characters - held_out])
    with h5py.File(folder / "corpus.h5", "w") as file:
        for name, split in zip(("train", "val", "test"), splits, strict=True):
            file[name] = split
    numbered = dict(enumerate(alphabet.characters, start=1))
    ids = {character: number for number, character in numbered.items()}
    (folder / "corpus.json").write_text(json.dumps({"token_to_idx": ids, "idx_to_token": numbered}))


def _play(characters: int) -> str:
    random = np.random.default_rng(0)
    words = _vocabulary(random, _PLAY_WORDS)
    speakers = [word.upper() for word in words[-_SPEAKERS:]]
    weights = np.array(list(_GAPS.values()))
    parts, gap, size = [], "\n\n", 0
    while size < characters:
        drawn = words[_zipf(random, _PLAY_WORDS, 10_000)]
        gaps = random.choice(list(_GAPS), len(drawn), p=weights / weights.sum()).tolist()
        for word, next_gap in zip(drawn, gaps, strict=True):
            opening = f"{speakers[random.integers(_SPEAKERS)]}:\n" if gap.endswith("\n\n") else ""
            starts_anew = gap.endswith(("\n", ". "))
            parts.append(f"{opening}{word.capitalize() if starts_anew else word}{next_gap}")
            gap, size = next_gap, size + len(parts[-1])
    return "".join(parts)[:characters]


def _vocabulary(random: np.random.Generator, count: int) -> Array:
    """Returns distinct made-up words, the commonest first. Those are also the shorter ones."""
    syllables = np.array([a + b + c for a in _ONSETS for b in _VOWELS for c in _ENDS], object)
    words: dict[str, None] = {}
    for length, total in ((1, min(count, 400)), (2, count)):
        while len(words) < total:
            drawn = random.choice(syllables, (total - len(words), length))
            words.update(dict.fromkeys(map("".join, drawn)))
    return np.array(list(words), object)


def _zipf(random: np.random.Generator, words: int, count: int) -> Array:
    """Draws ranks from 0, each with a chance that falls as one over the rank."""
    weights = 1 / (np.arange(words) + 2.7)
    return random.choice(words, count, p=weights / weights.sum())
