"""Does each builder reach 90% of a tuned script that uses the framework alone?

Each script's settings are swept first. The best then takes short turns with feedbench's defaults,
flat out, each in its own process and timed by the same plain loop.

Usage: python benchmarks/against_standalone.py PHOTOS
"""

import importlib
import multiprocessing
import os
import statistics
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from itertools import islice
from pathlib import Path

from targets import Targets

import feedbench as fb

SCRIPTS = {"datasets": "with_tf_data", "dataloader": "with_dataloader", "dali": "with_dali"}
BATCH_SIZE = 40
PREFETCHED_STEPS, TIMED_STEPS = 8, 24
SWEEP_TURNS, TURNS = 3, 15

running = []  # in a contender's process: its iterator


def start(name, photos, setting):
    multiprocessing.set_start_method("fork", force=True)  # as in a script that was not spawned
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    warnings.filterwarnings("ignore", "This DataLoader will create")
    if setting:
        batches = script(name).batches(photos, BATCH_SIZE, setting)
    else:
        batches = getattr(fb.pipelines, name)(
            fb.workload("alexnet", photos, BATCH_SIZE), epochs=10**4
        )
    running.append(iter(batches))


def images_per_s():
    for _ in islice(running[0], PREFETCHED_STEPS):
        pass
    began = time.perf_counter()
    steps = sum(1 for _ in islice(running[0], TIMED_STEPS))
    rate = steps * BATCH_SIZE / (time.perf_counter() - began)
    time.sleep(PREFETCHED_STEPS * BATCH_SIZE / rate)  # or its prefetching would slow the next turn
    return rate


def stop():
    running.clear()


def script(name):
    return importlib.import_module(f"standalone.{SCRIPTS[name]}")


def rates_in_turns(name, photos, settings, turns):
    spawn = multiprocessing.get_context("spawn")
    contenders = [ProcessPoolExecutor(1, spawn, start, (name, photos, each)) for each in settings]
    try:
        rounds = [[each.submit(images_per_s).result() for each in contenders] for _ in range(turns)]
    finally:
        for each in contenders:
            each.submit(stop)
            each.shutdown()
    return list(zip(*rounds, strict=True))


def main(photos):
    targets = Targets()
    for name in SCRIPTS:
        settings = script(name).settings(len(os.sched_getaffinity(0)))
        swept = map(statistics.median, rates_in_turns(name, photos, settings, SWEEP_TURNS))
        swept = dict(zip(settings, swept, strict=True))
        print(f"     {name} sweep:", ", ".join(f"{s}: {rate:.0f}" for s, rate in swept.items()))
        own, theirs = rates_in_turns(name, photos, [None, max(swept, key=swept.get)], TURNS)
        low, ratio, high = statistics.quantiles(a / b for a, b in zip(own, theirs, strict=True))
        rates = f"{statistics.median(own):.0f} against {statistics.median(theirs):.0f} images/s"
        targets.report(
            name, f"{rates}: {ratio:.0%} (quartiles {low:.0%}, {high:.0%})", ratio >= 0.9
        )
    targets.exit()


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
