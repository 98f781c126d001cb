"""`fb.DataLoader` against PyTorch's own, on the same datasets and with no training step.

    python benchmarks/against_stock_loader.py PHOTOS [CASE ...]

PHOTOS has a folder of JPEGs for each class. The stock loader first gets a short trial with each
number of workers, up to twice the cores, and prefetch depth. Its best then takes turns with
`fb.DataLoader`, which has the same arguments. Workers persist, and a first pass is not timed.
"""

import argparse
import os
import statistics
import tempfile
import time
import warnings
import zlib
from typing import NamedTuple

import torch
from PIL import Image
from targets import Targets
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset
from torchvision import datasets, transforms
from torchvision.transforms import v2

import feedbench as fb
from feedbench.machine.cores import usable_cores

TRIAL_S, TURN_S, TURNS = 0.7, 1.0, 5
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Case(NamedTuple):
    dataset: Dataset
    batch_size: int
    target: float | None
    cache: bool = False
    workers: int | None = None  # the stock loader's, if it is not tuned


class OwnPhotos(Dataset):
    def __init__(self, samples, transform):
        self.samples, self.transform = samples, transform

    def __len__(self):
        return len(self.samples)

    def __getitem__(self, index):
        path, label = self.samples[index]
        return {"image": self.transform(Image.open(path).convert("RGB")), "label": label}


class Remote(Dataset):
    def __len__(self):
        return 256

    def __getitem__(self, index):
        time.sleep(0.020)
        return torch.full((64,), index)


class Computed(Dataset):
    def __init__(self, size):
        self.blob = os.urandom(size)

    def __len__(self):
        return 4096

    def __getitem__(self, index):
        return torch.full((64,), len(zlib.compress(self.blob))), index


def cases(photos):
    def usual(*between):
        crop = transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip()
        convert = transforms.ToTensor(), transforms.Normalize(MEAN, STD)
        return transforms.Compose([*crop, *between, *convert])

    def folder(transform):
        return repeated(datasets.ImageFolder(photos, transform))

    def repeated(dataset):
        return Subset(dataset, [index % len(dataset) for index in range(960)])

    crop = v2.RandomResizedCrop(224, antialias=True), v2.RandomHorizontalFlip()
    convert = v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)
    own = OwnPhotos(datasets.ImageFolder(photos).samples, usual())
    rows = TensorDataset(torch.randn(4096 * 25, 16), torch.randn(4096 * 25))
    return {
        "ImageFolder": Case(folder(usual()), 32, 3),
        "cached": Case(folder(usual()), 32, 6, cache=True),
        "v2": Case(folder(v2.Compose([v2.ToImage(), *crop, *convert])), 32, None),
        "own-getitem": Case(repeated(own), 32, None),
        "ColorJitter": Case(folder(usual(transforms.ColorJitter(0.4, 0.4, 0.4))), 32, None),
        "TensorDataset": Case(rows, 4096, 10),
        "latency": Case(Remote(), 32, 8, workers=usable_cores()),
        "computed": Case(Computed(10_000), 32, 0.97),
        "trivial": Case(Computed(0), 32, 0.97, workers=0),
    }


def arguments(workers, prefetch=2):
    lasting = {"persistent_workers": True, "prefetch_factor": prefetch}
    return {"shuffle": True, "num_workers": workers, **(lasting if workers else {})}


def rate(loader, seconds):
    """Returns the samples a second of whole passes, so that nothing is made outside the time."""
    began, samples = time.perf_counter(), 0
    while (took := time.perf_counter() - began) < seconds:
        for _ in loader:
            pass
        samples += len(loader.dataset)
    return samples / took


def warmed(loader):
    for _ in loader:
        pass
    return loader


def best_arguments(case):
    if case.workers is not None:
        return arguments(case.workers)
    cores = usable_cores()
    tried = [arguments(each) for each in sorted({0, cores, cores + 1, 2 * cores})]
    tried.append(arguments(cores, prefetch=4))

    def speed(given):
        loader = DataLoader(case.dataset, case.batch_size, **given)
        next(iter(loader))
        return rate(loader, TRIAL_S)

    return max(tried, key=speed)


def run(targets, name, case, given):
    stock = warmed(DataLoader(case.dataset, case.batch_size, **given))
    ours = [
        warmed(warmed(fb.DataLoader(case.dataset, case.batch_size, cache=case.cache, **each)))
        for each in (given, arguments(0))
    ]
    turns = [[rate(each, TURN_S) for each in (stock, *ours)] for _ in range(TURNS)]
    same, alone = (sorted(turn[place] / turn[0] for turn in turns) for place in (1, 2))
    gain, base = statistics.median(same), statistics.median(turn[0] for turn in turns)
    figure = (
        f"{gain:.2f} times ({same[0]:.2f} to {same[-1]:.2f}) {base:,.0f}/s with "
        f"{given['num_workers']} workers; {statistics.median(alone):.2f} times with none"
    )
    wanted = f", at least {case.target}" if case.target else ""
    targets.report(f"{name}{wanted}", figure, gain >= (case.target or 0))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos")
    parser.add_argument("cases", nargs="*")
    options, targets = parser.parse_args(), Targets()
    warnings.filterwarnings("ignore", "This DataLoader will create")
    with tempfile.TemporaryDirectory() as os.environ["FEEDBENCH_HOME"]:
        for name, case in cases(options.photos).items():
            if name in (options.cases or [name]):
                run(targets, name, case, best_arguments(case))
    targets.exit()


if __name__ == "__main__":
    main()
