"""How often `feedbench diff` cries wolf, and whether it catches a planted slowdown.

Every run is the real command, in a process of its own. Plain runs and slowed ones take turns, and
each is set against the plain run before it.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from targets import Targets

SLOWDOWN = 0.15
GATE = ["--max-regression", "0"]  # the strictest: any slowdown beyond the noise trips it
WAITING = """
import time

import feedbench as fb

SLOWDOWN = {slowdown}


def build(work, **keywords):
    # Each turn of the loop is drawn out by a share of its own length, whatever the host's speed.
    began = None
    for batch in fb.pipelines.fast(work, **keywords):
        if began and SLOWDOWN:
            until = began + (time.monotonic() - began) / (1 - SLOWDOWN)
            time.sleep(max(0, until - time.monotonic() - 0.0005))
            while time.monotonic() < until:
                pass
        began = time.monotonic()
        yield batch
"""
# A loader that is the limit works ahead during a wait, so only more work slows it.
WORKING = """
import feedbench as fb

SLOWDOWN = {slowdown}


def build(work, **keywords):
    wasted, owed = iter(fb.pipelines.fast(work, **keywords) if SLOWDOWN else ()), 0
    for batch in fb.pipelines.fast(work, **keywords):
        owed += SLOWDOWN / (1 - SLOWDOWN)
        if owed >= 1:
            owed -= 1
            next(wasted)
        yield batch
"""
PLANTS = {"wait": WAITING, "work": WORKING}


def feedbench(*arguments):
    command = [sys.executable, "-m", "feedbench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def run(folder, source, others, options, name, slowdown=0):
    (builder := folder / "input.py").write_text(source.format(slowdown=slowdown))
    pipelines = ",".join([f"{builder}:build", *others])
    ran = feedbench("compare", "--pipelines", pipelines, *options, "--json", folder / name)
    if ran.returncode:
        sys.exit(ran.stdout + ran.stderr)
    return folder / name


def rate(path):
    return json.loads(path.read_text())["rows"][0]["samples_per_s"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to compare.")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument(
        "--plant", choices=PLANTS, default="wait", help="Use work where the loader is the limit."
    )
    parser.add_argument("--beside", default="fast", help="The rows that never change.")
    parser.add_argument("--keep", type=Path, help="A folder for the results.")
    given, options = parser.parse_known_args()
    alarms, remarks, caught, drops = 0, 0, 0, []
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or Path(scratch)
        measure = partial(run, folder, PLANTS[given.plant], given.beside.split(","), options)
        again = measure("first.json")
        for number in range(given.rounds):
            old, slowed = again, measure(f"{number}-slowed.json", SLOWDOWN)
            again = measure(f"{number}-again.json")
            same, planted = (feedbench("diff", old, new, *GATE) for new in (again, slowed))
            alarms += same.returncode != 0
            remarks += "No speed changed" not in same.stdout
            caught += planted.returncode == 1 and "failed: input.py:build" in planted.stdout
            drops.append(1 - rate(slowed) / rate(old))
    targets, rounds = Targets(), given.rounds
    targets.report("A repeat trips the gate", f"{alarms} of {rounds}", alarms <= rounds / 20)
    targets.report(
        "It is called faster or slower", f"{remarks} of {rounds}", remarks <= rounds / 20
    )
    median = statistics.median(drops)
    spread = f"{min(drops):.1%} to {max(drops):.1%}, median {median:.1%}"
    targets.report("The plant takes 15% of the speed", spread, abs(median - SLOWDOWN) <= 0.02)
    targets.report("The slowdown is caught", f"{caught} of {rounds}", caught == rounds)
    targets.exit()


if __name__ == "__main__":
    main()
