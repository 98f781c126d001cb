"""How long the commands take. Each comparison starts from an empty FEEDBENCH_HOME.

Usage: python benchmarks/commands.py [PHOTOS]
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from targets import Targets

ROOT = Path(__file__).parents[1]
HEADLINE = ["compare", "--pipelines", "feed_dict,datasets", "--gpus", "4"]
WITH_GPUS = str(ROOT / "tests" / "support" / "nvml_stand_in.py")
# Arguments to Python, the limit in seconds, and how many runs to take the median of.
COMMANDS = (
    (["-c", "import feedbench"], 0.5, 5),
    (["-m", "feedbench", "--help"], 0.5, 5),
    (["-m", "feedbench", *HEADLINE], 60, 1),
    ([WITH_GPUS, "1", *HEADLINE], 60, 1),
    ([WITH_GPUS, "4", *HEADLINE], 60, 1),
    (["-m", "feedbench", "compare"], 180, 1),
)
BUDGET_S = 80


def seconds(arguments):
    with tempfile.TemporaryDirectory() as home:
        environment, began = os.environ | {"FEEDBENCH_HOME": home}, time.perf_counter()
        subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, check=True
        )
        return time.perf_counter() - began


def within_a_budget(targets, photos):
    with tempfile.TemporaryDirectory() as folder:
        options = ["--data", photos, "--budget", str(BUDGET_S), "--json", f"{folder}/result.json"]
        took = seconds(["-m", "feedbench", "compare", *options])
        rows = json.loads(Path(folder, "result.json").read_text())["rows"]
    timed = sum(bool(row["repeats"]) for row in rows)
    figure = f"{timed} of {len(rows)} rows in {took:.0f} s"
    targets.report(f"compare on photos with --budget {BUDGET_S}", figure, timed == len(rows))


def main(photos=None):
    targets = Targets()
    for arguments, limit, runs in COMMANDS:
        took = statistics.median(seconds(arguments) for _ in range(runs))
        name = " ".join(arguments[1:])
        if arguments[0] == WITH_GPUS:
            name = f"the same, with {arguments[1]} GPUs reported"
        targets.report(name, f"{took:.2f} s of {limit:g}", took < limit)
    if photos:
        within_a_budget(targets, photos)
    targets.exit()


if __name__ == "__main__":
    main(*sys.argv[1:])
