"""Other loaders, one file each. A file's `rivals(work, cached)` gives the Rivals that it enters.

A builder takes a workload and one value for each axis, and gives batches without end.
"""

import os
from collections.abc import Callable
from typing import NamedTuple

CORES = len(os.sched_getaffinity(0))
EPOCHS = 10**5  # more than any run reads
CUSTOMARY, BORROWED = "customary operators", "feedbench's operators"
KERNEL = "a kernel written for it"


class Rival(NamedTuple):
    name: str
    build: Callable
    axes: dict[str, list]  # swept one after another; the likeliest value comes first
    group: str = CUSTOMARY
    check: Callable | None = None  # where feedbench's own cannot apply
