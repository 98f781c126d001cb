"""Do the generated JPEGs cost what real photos do, to within 25%?

Usage: python benchmarks/generated_cost.py PHOTOS
"""

import io
import statistics
import sys
import time
from pathlib import Path

from PIL import Image
from targets import Targets

import feedbench as fb


def files(data):
    return [Path(path).read_bytes() for path in fb.workload("alexnet", data).source.paths]


def decode_ms(encoded):
    began = time.perf_counter()
    for each in encoded:
        Image.open(io.BytesIO(each)).load()
    return (time.perf_counter() - began) / len(encoded) * 1000


def main(photos):
    targets, sets = Targets(), (files(None), files(photos))
    in_turns = [[decode_ms(encoded) for encoded in sets] for _ in range(5)]
    figures = {
        "mean size in kB": [statistics.fmean(map(len, encoded)) / 1000 for encoded in sets],
        "mean decode in ms": [statistics.median(times) for times in zip(*in_turns, strict=True)],
    }
    for name, (generated, real) in figures.items():
        figure = f"generated {generated:.3g}  real {real:.3g}  ratio {generated / real:.2f}"
        targets.report(name, figure, abs(generated / real - 1) <= 0.25)
    targets.exit()


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
