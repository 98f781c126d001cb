"""Does any stock row idle more than it would if a thread read it well ahead of the loop?

A row that does is being charged for something that its users need not pay. `feed_dict` and `queue`
have no such form: their batches arrive inside Session.run, which no reader can take from the step.

Usage: python benchmarks/against_read_ahead.py [WORKLOAD [DATA]]
"""

import sys
from collections import deque
from concurrent.futures import ThreadPoolExecutor

from targets import Targets

import feedbench as fb

NAMES = (
    *("datasets", "datasets_memory", "datasets_disk"),
    *("dataloader", "dali", "fast", "fast_cached"),
)
BATCHES_AHEAD, TOLERANCE = 3, 0.03


def read_ahead(work, name, **keywords):
    """A generator, which the loop takes as it is."""
    batches = iter(getattr(fb.pipelines, name)(work, **keywords))
    with ThreadPoolExecutor(1) as reader:
        coming = deque(reader.submit(next, batches, None) for _ in range(BATCHES_AHEAD))
        while (batch := coming.popleft().result()) is not None:
            coming.append(reader.submit(next, batches, None))
            yield batch


def main(workload="fcn5", data=None):
    targets, work = Targets(), fb.workload(workload, data)
    for name in NAMES:
        pair = [name, f"{__file__}:read_ahead:name={name}"]
        rows = fb.compare(work, pair, gpus=4, device="emulated").rows
        for gpus in (1, 4):
            stock, ahead = [row.idle_fraction for row in rows if row.gpus == gpus][:2]
            figure = f"idle {stock:5.1%}  read ahead {ahead:5.1%}"
            targets.report(f"{name} on {gpus}", figure, stock - ahead <= TOLERANCE)
    targets.exit()


if __name__ == "__main__":
    main(*sys.argv[1:])
