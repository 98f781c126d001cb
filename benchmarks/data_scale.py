"""Time and memory to read each format at two sizes, and `data info` on 1.3 million files.

python benchmarks/data_scale.py [FORMAT | listing ...]

Each reading is a fresh process with an empty home, so unpacking and indexing are included. Imports
are left out of both figures, since a constant would hide growth. The files are in the page cache.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import data_large
from targets import Targets

TIMES, TURNS = 10, 3
TIME_NOISE, MEMORY_NOISE, MEMORY_GRAIN = 1.5, 1.2, 1_000_000
MANY_FILES, MOST_SECONDS, MOST_BYTES = 1_300_000, 30, 300_000_000
SAMPLES = {
    "class-folders": 20_000,
    "image-folder": 20_000,
    "idx": 30_000,
    "pixel-csv": 3_000,
    "npy": 30_000,
    "hdf5": 30_000,
    "tfrecord": 8_000,
    "webdataset": 4_000,
    "parquet": 20_000,
    "arrow": 20_000,
    "jsonl": 30_000,
    "tokens": 5_000_000,
    "class-files": 50_000,
    "text-table": 30_000,
    "corpus": 5_000_000,
    "torch-rnn": 20_000_000,
    "deepspeech": 10_000,
    "common-voice": 10_000,
    "librispeech": 10_000,
}

# Not ru_maxrss, which a child inherits from the process that made the data.
STATUS = r"""
import json, re, sys, time
def memory(key):
    return 1024 * int(re.search(key + r":\s*(\d+)", open("/proc/self/status").read())[1])
"""
READ = f"""{STATUS}
from feedbench.data import formats, registry
import pyarrow.parquet
registry.load_all()
before, began = memory("VmRSS"), time.perf_counter()
source = formats.read(sys.argv[1])
took = time.perf_counter() - began
print(json.dumps([source.found.format, len(source), took, memory("VmHWM") - before]))
"""
INFO = f"""{STATUS}
from feedbench.cli import app
app(["data", "info", sys.argv[1], "--json", sys.argv[2]], standalone_mode=False)
found = json.load(open(sys.argv[2]))
print(json.dumps([found["format"], found["samples"], memory("VmHWM")]))
"""


def run(code, folder):
    """What its last line holds."""
    with tempfile.TemporaryDirectory() as home:
        command = [sys.executable, "-c", code, folder, Path(home, "info.json")]
        environment = os.environ | {"FEEDBENCH_HOME": home}
        printed = subprocess.check_output(command, env=environment, text=True)
    return json.loads(printed.splitlines()[-1])


def write(name, folder, count):
    getattr(data_large, name.replace("-", "_"))(Path(folder), count)


def readings(name, counts):
    """The least seconds and bytes for each count. They take turns, so that noise falls on both."""
    with tempfile.TemporaryDirectory() as small, tempfile.TemporaryDirectory() as large:
        for folder, count in zip((small, large), counts, strict=True):
            write(name, folder, count)
        turns = [(run(READ, small), run(READ, large)) for _ in range(TURNS)]
    for count, runs in zip(counts, zip(*turns, strict=True), strict=True):
        formats, lengths, seconds, peaks = zip(*runs, strict=True)
        if (formats[0], lengths[0]) != (name, count):
            sys.exit(f"{count:,} samples in {name} were read as {lengths[0]:,} in {formats[0]}.")
        yield min(seconds), min(peaks)


def growth(targets, name):
    count = SAMPLES[name]
    (small_s, small), (large_s, large) = readings(name, (count, TIMES * count))
    sizes = f"{name}, {count:,} to {TIMES * count:,}"
    figure = f"{small_s:.3f} s to {large_s:.3f} s: {large_s / small_s:.1f} times"
    targets.report(sizes, figure, large_s <= TIME_NOISE * TIMES * small_s)
    figure = f"{small / 1e6:.1f} MB to {large / 1e6:.1f} MB: {large / max(small, 1):.1f} times"
    targets.report(
        f"{name}, memory", figure, large <= MEMORY_NOISE * TIMES * max(small, MEMORY_GRAIN)
    )


def listing(targets, name):
    with tempfile.TemporaryDirectory() as folder:
        write(name, folder, MANY_FILES)
        began = time.perf_counter()
        *found, peak = run(INFO, folder)
        took = time.perf_counter() - began
    met = found == [name, MANY_FILES] and took < MOST_SECONDS and peak < MOST_BYTES
    figure = f"{found[1]:,} files in {took:.1f} s and {peak / 1e6:.0f} MB, start-up included"
    targets.report(f"data info, {name}", figure, met)


def main():
    chosen, targets = sys.argv[1:] or [*SAMPLES, "listing"], Targets()
    if not set(chosen) <= {*SAMPLES, "listing"}:
        sys.exit(__doc__)
    for name in filter(SAMPLES.__contains__, chosen):
        growth(targets, name)
    for name in ("class-folders", "image-folder") if "listing" in chosen else ():
        listing(targets, name)
    targets.exit()


if __name__ == "__main__":
    main()
