"""Do `fast` and `fast_cached`, at their defaults, beat other loaders at the best of their settings?

Every form of a rival must pass feedbench's check of its batches, and is then swept. Rivals are
judged in two groups: with their customary operators, and running feedbench's code for each sample.
Install them with `pip install -r benchmarks/requirements.txt`; one that is missing is not run.
"""

import argparse
import json
import multiprocessing
import os
import signal
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from race import idle, memory, speed
from race.field import note
from targets import Targets

PARTS = ("resnet50", "alexnet", "cached", "speech", "fcn5", "memory")
JPEG_BATCH = 40  # a turn takes several batches, and at the real sizes the sweep takes too long


def arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="holds photos/, spoken-digits/ and mnist/")
    parser.add_argument(
        "--only", nargs="+", choices=PARTS, default=PARTS, metavar="PART", help=", ".join(PARTS)
    )
    parser.add_argument(
        "--settings",
        type=Path,
        help="a JSON file that keeps the rivals' best settings, so that later runs skip the sweep",
    )
    parser.add_argument(
        "--real-batches",
        action="store_true",
        help=f"time JPEGs at the workloads' batch sizes, not {JPEG_BATCH}",
    )
    return parser.parse_args()


def apart(function, *given):
    """In a process of its own, so that this one imports no framework."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        return process.submit(function, *given).result()


def verdicts(part, data, jpeg_batch, settings):
    photos, known = data / "photos", settings.get(part, {})
    if part == "fcn5":
        return apart(idle.against_synthetic, part, data / "mnist")
    if part == "memory":
        found = []
        for name in ("resnet50", "alexnet"):
            chosen = apart(memory.choices, name, photos, jpeg_batch, settings.get(name, {}))
            found += memory.against_dataloaders(name, photos, chosen)
        return found
    if part == "cached":
        found, settings[part] = apart(speed.from_cache, "alexnet", photos, known)
    elif part == "speech":
        found, settings[part] = apart(speed.from_files, part, data / "spoken-digits", None, known)
    else:
        found, settings[part] = apart(speed.from_files, part, photos, jpeg_batch, known)
    return found


def main():
    given, targets = arguments(), Targets()
    kept, jpeg_batch = given.settings, None if given.real_batches else JPEG_BATCH
    settings = json.loads(kept.read_text()) if kept and kept.exists() else {}
    warnings.filterwarnings("ignore", "This DataLoader will create")
    os.environ["PYTHONWARNINGS"] = "ignore:resource_tracker,ignore:This DataLoader will create"
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or stopped contenders would stay
    with tempfile.TemporaryDirectory() as scratch:
        tempfile.tempdir = scratch  # for what a contender leaves when it is ended
        os.environ.update(FEEDBENCH_HOME=scratch, CUDA_VISIBLE_DEVICES="", TF_CPP_MIN_LOG_LEVEL="3")
        for part in given.only:
            began = time.monotonic()
            for verdict in verdicts(part, given.data, jpeg_batch, settings):
                targets.report(*verdict)
            note(f"{part} took {time.monotonic() - began:.0f} s\n")
            if kept:
                kept.write_text(json.dumps(settings, indent=2))
    targets.exit()


if __name__ == "__main__":
    main()
