"""Writes small JPEGs of every form that the kernel takes into a folder, for the fuzzer."""

import sys
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image

SIZES = [(1, 16), (9, 17), (33, 40), (24, 70)]
FORMS = [("L", 0), ("RGB", 0), ("RGB", 1), ("RGB", 2)]
OPTIONS = [{"quality": 100}, {"quality": 30, "optimize": True}, {"restart_marker_blocks": 2}]

random, folder = np.random.default_rng(0), Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
for number, (size, (mode, subsampling), options) in enumerate(product(SIZES, FORMS, OPTIONS)):
    image = Image.fromarray(random.integers(0, 256, (*size, 3), np.uint8)).convert(mode)
    image.save(folder / f"{number}.jpg", subsampling=subsampling, **options)
