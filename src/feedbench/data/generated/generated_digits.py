"""Digits drawn from jittered pen strokes, in MNIST's size and format."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from feedbench.data.arrays import idx
from feedbench.data.source import Array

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


def write(folder: Path, count: int = 60_000) -> None:
    random = np.random.default_rng(0)
    drawings = np.array(
        [[_draw(stroke, random) for _ in range(_DRAWINGS_PER_DIGIT)] for stroke in _STROKES]
    )
    # Drawing is slow, so each sample is one of the drawings, shifted and with its own ink.
    padded = np.pad(drawings, [(0, 0), (0, 0), (_MAX_SHIFT,) * 2, (_MAX_SHIFT,) * 2])
    shifts = np.lib.stride_tricks.sliding_window_view(padded, (_SIDE, _SIDE), axis=(2, 3))
    labels, drawing, top, left = (random.integers(n, size=count) for n in shifts.shape[:4])
    ink = random.integers(200, 257, size=(count, 1, 1), dtype=np.uint16)
    idx.write(folder / "train-images-idx3-ubyte", shifts[labels, drawing, top, left] * ink >> 8)
    idx.write(folder / "train-labels-idx1-ubyte", labels)


def _draw(stroke: str, random: np.random.Generator) -> Array:
    points = np.array([[int(x), int(y)] for x, y in map(list, stroke.split())]) - 4.5
    points += random.normal(0, 0.3, points.shape)
    slant = np.diag([1.7, 1.9]) + random.normal(0, 0.15, (2, 2))
    points = (points @ slant + _SIDE / 2) * _OVERSAMPLING
    canvas = Image.new("L", (_SIDE * _OVERSAMPLING,) * 2)
    width = int(random.integers(5, 10))
    ImageDraw.Draw(canvas).line(points.ravel().tolist(), fill=255, width=width, joint="curve")
    return np.asarray(canvas.reduce(_OVERSAMPLING))
