"""How long the commands take. Each comparison starts from an empty FEEDBENCH_HOME."""

import os
import statistics
import subprocess
import sys
import tempfile
import time

from targets import Targets

# Arguments to Python, the limit in seconds, and how many runs to take the median of.
COMMANDS = (
    (["-c", "import feedbench"], 0.5, 5),
    (["-m", "feedbench", "--help"], 0.5, 5),
    (["-m", "feedbench", "compare", "--pipelines", "feed_dict,datasets", "--gpus", "4"], 60, 1),
    (["-m", "feedbench", "compare"], 180, 1),
)


def seconds(arguments):
    with tempfile.TemporaryDirectory() as home:
        environment, began = os.environ | {"FEEDBENCH_HOME": home}, time.perf_counter()
        subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, check=True
        )
        return time.perf_counter() - began


def main():
    targets = Targets()
    for arguments, limit, runs in COMMANDS:
        took = statistics.median(seconds(arguments) for _ in range(runs))
        targets.report(" ".join(arguments[1:]), f"{took:.2f} s of {limit:g}", took < limit)
    targets.exit()


if __name__ == "__main__":
    main()
