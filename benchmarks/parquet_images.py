"""`fast` on Parquet images: against the `datasets` library, through S3, and at ten times the size.

    python benchmarks/parquet_images.py PHOTOS [rival | latency | scale ...]

PHOTOS has a folder of JPEGs for each class. `datasets` writes them as Parquet, 100 to a row group,
repeated to fill the shards. Every loader makes `resnet50`'s crops as bytes, flat out, and is timed
over whole epochs after a first one. `latency` needs MinIO, which shares the cores with the loader.
"""

import argparse
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import torch
from targets import Targets
from torch.utils.data import DataLoader
from torchvision.io import ImageReadMode, decode_image
from torchvision.transforms import v2

import datasets
import feedbench as fb
from feedbench.machine.cores import usable_cores

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))
import object_store

SHARDS, IN_A_SHARD, BATCH, TURNS, DELAY_MS, TIMES = 8, 400, 32, 5, 20, 10
CROP = v2.Compose([v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()])
EPOCH = r"""
import pickle, re, sys, time
import feedbench as fb, pyarrow.parquet
def memory(key):
    return 1024 * int(re.search(key + r":\s*(\d+)", open("/proc/self/status").read())[1])
before, began = memory("VmRSS"), time.perf_counter()
samples = sum(len(b["id"]) for b in fb.pipelines.fast(fb.workload("resnet50", sys.argv[1], 32)))
pickle.dump((samples, time.perf_counter() - began, memory("VmHWM") - before), sys.stdout.buffer)
"""


def write(photos, folder, shards):
    """Writes one shard, and links the others to it."""
    files = sorted(photos.glob("*/*"))
    names = sorted({file.parent.name for file in files})
    chosen = [files[at % len(files)] for at in range(IN_A_SHARD)]
    columns = {
        "image": [{"bytes": file.read_bytes(), "path": file.name} for file in chosen],
        "label": [names.index(file.parent.name) for file in chosen],
    }
    kinds = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=names))
    folder.mkdir()
    first, *others = (folder / f"train-{at:05}-of-{shards:05}.parquet" for at in range(shards))
    datasets.Dataset.from_dict(columns, kinds).to_parquet(first, batch_size=100)
    for other in others:
        os.link(first, other)
    return folder


def with_pillow(rows):
    """Crops before it makes a tensor, and resizes that, which is the quickest way from Pillow."""

    def cropped(image):
        patch = v2.functional.crop(image, **CROP.transforms[0].make_params([image]))
        pixels = v2.functional.pil_to_tensor(patch if patch.mode == "RGB" else patch.convert("RGB"))
        return CROP.transforms[1](v2.functional.resize(pixels, [224, 224], antialias=True))

    return {"image": [*map(cropped, rows["image"])], "label": rows["label"]}


def with_torchvision(rows):
    stored = (
        torch.frombuffer(bytearray(each["bytes"]), dtype=torch.uint8) for each in rows["image"]
    )
    images = (decode_image(each, ImageReadMode.RGB) for each in stored)
    return {"image": [*map(CROP, images)], "label": rows["label"]}


def rivals(folder, cache):
    """Yields each way to use the library. Its copy of the data as Arrow is made here, untimed."""
    for streaming in (False, True):
        stored = datasets.load_dataset(
            "parquet", data_dir=str(folder), split="train", streaming=streaming, cache_dir=cache
        )
        for transform in (with_pillow, with_torchvision):
            data = stored.cast_column("image", datasets.Image(decode=transform is with_pillow))
            if streaming:
                data = data.shuffle(seed=0).map(transform, batched=True, batch_size=BATCH)
            else:
                data = data.with_transform(transform)
            yield f"{'streaming' if streaming else 'Arrow copy'}, {transform.__name__[5:]}", data


def rate(loader):
    began = time.perf_counter()
    return sum(BATCH for _ in loader) / (time.perf_counter() - began)


def warmed(loader):
    rate(loader)
    return loader


def fast(data):
    return warmed(fb.pipelines.fast(fb.workload("resnet50", data, BATCH)))


def in_turns(targets, name, ours, other, target):
    turns = [(rate(ours), rate(other)) for _ in range(TURNS)]
    ratios = sorted(first / second for first, second in turns)
    first, second = map(statistics.median, zip(*turns, strict=True))
    figure = f"{statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})"
    figure += f": {first:,.0f} against {second:,.0f} samples/s"
    targets.report(f"{name}, target {target}", figure, statistics.median(ratios) >= target)


def rival(targets, photos, scratch):
    def loader(data, workers):
        shuffle = not isinstance(data, datasets.IterableDataset)
        return warmed(
            DataLoader(data, BATCH, shuffle, num_workers=workers, persistent_workers=True)
        )

    folder, cores, tried = write(photos, scratch / "rival", SHARDS), usable_cores(), []
    for name, data in rivals(folder, str(scratch / "cache")):
        for workers in (cores, 2 * cores):
            tried.append((rate(loader(data, workers)), f"{name}, {workers} workers", data, workers))
            print(f"     {tried[-1][1]:<44} {tried[-1][0]:,.0f} samples/s", flush=True)
    ours = fast(folder)
    for decoder in ("pillow", "torchvision"):
        _, name, data, workers = max(
            (each for each in tried if decoder in each[1]), key=lambda t: t[0]
        )
        in_turns(targets, f"against {name}", ours, loader(data, workers), 1.5)


def latency(targets, photos, scratch):
    folder = write(photos, scratch / "latency", SHARDS)
    with object_store.running() as store:
        url = store.upload(folder, "photos")
        store.set(delay_ms=DELAY_MS)
        in_turns(targets, f"S3 with {DELAY_MS} ms over local", fast(url), fast(folder), 0.8)


def scale(targets, photos, scratch):
    """Opens the data and reads its first epoch, in a fresh process."""
    runs = []
    for shards in (SHARDS, TIMES * SHARDS):
        folder = write(photos, scratch / f"scale-{shards}", shards)
        runs.append(pickle.loads(subprocess.check_output([sys.executable, "-c", EPOCH, folder])))
    (few, few_s, few_bytes), (many, many_s, many_bytes) = runs
    figure = f"{few_s:.1f} s to {many_s:.1f} s: {many_s / few_s:.1f} times"
    targets.report(f"time, {few:,} to {many:,} images", figure, many_s <= 1.2 * TIMES * few_s)
    figure = f"{few_bytes / 1e6:,.0f} MB to {many_bytes / 1e6:,.0f} MB"
    targets.report("memory", figure, many_bytes <= TIMES * few_bytes)


def main():
    parts = {each.__name__: each for each in (rival, latency, scale)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path)
    parser.add_argument("parts", nargs="*", default=[*parts], help=", ".join(parts))
    given, targets = parser.parse_args(), Targets()
    datasets.disable_progress_bars()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    datasets.config.HF_HUB_OFFLINE = True  # or it would report the load to the Hub
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.parts:
            parts[name](targets, given.photos, Path(scratch))
    targets.exit()


if __name__ == "__main__":
    main()
