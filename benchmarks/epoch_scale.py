"""Time and memory of one epoch, flat out, at two sizes of data.

python benchmarks/epoch_scale.py

Each is a fresh process that reads the data, builds a pipeline and runs it. Memory is its peak of
anonymous pages, less the imports': mapped files are left out, since the kernel can take them back.
The files are read once first, so that they are in the page cache.
"""

import tempfile

from data_scale import MEMORY_NOISE, STATUS, TIME_NOISE, TIMES, run, write
from targets import Targets

MEMORY_GRAIN = 10_000_000
SAMPLES = {"npy": 400_000, "hdf5": 20_000, "class-files": 50_000, "webdataset": 1_000}
PIPELINES = {
    "dataloader": ("torch", {"workers": 0}),
    "datasets": ("tensorflow", {}),
    "dali": ("nvidia.dali.plugin.pytorch", {}),
}
EPOCH = f"""{STATUS}
import pathlib, feedbench as fb
for path in pathlib.Path(sys.argv[1]).iterdir():
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass
before, began, peak = memory("RssAnon"), time.perf_counter(), 0
work = fb.workload(None, sys.argv[1])
for _ in getattr(fb.pipelines, PIPELINE)(work, **SETTINGS):
    peak = max(peak, memory("RssAnon") - before)
print(json.dumps([time.perf_counter() - began, peak]))
"""


def main():
    targets = Targets()
    for name, count in SAMPLES.items():
        with tempfile.TemporaryDirectory() as few, tempfile.TemporaryDirectory() as many:
            write(name, few, count)
            write(name, many, TIMES * count)
            for pipeline, (module, settings) in PIPELINES.items():
                code = f"import {module}\nPIPELINE, SETTINGS = {pipeline!r}, {settings}\n{EPOCH}"
                (small_s, small), (large_s, large) = run(code, few), run(code, many)
                targets.report(
                    f"{name}, {count:,} to {TIMES * count:,}, {pipeline}",
                    f"{small_s:.1f} s to {large_s:.1f} s: {large_s / small_s:.1f} times; "
                    f"{small / 1e6:.0f} MB to {large / 1e6:.0f} MB: {large / small:.1f} times",
                    large_s <= TIME_NOISE * TIMES * small_s
                    and large <= MEMORY_NOISE * TIMES * max(small, MEMORY_GRAIN),
                )
    targets.exit()


if __name__ == "__main__":
    main()
