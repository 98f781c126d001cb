"""The batches of a synthetic row, which are made once and then served again and again."""

import numpy as np

from feedbench.data.source import Array
from feedbench.workloads import layout
from feedbench.workloads.workload import Workload

_DISTINCT_SAMPLES = 16
_MOST_PADDED_SHAPES = 64


def batches(work: Workload, rank: int, world: int) -> list[dict[str, Array]]:
    few = work.reference(np.arange(min(len(work), _DISTINCT_SAMPLES)), 0)
    if work.lengths is None:
        rows = np.arange(work.batch_size) % len(few["id"])
        return [{key: column[rows] for key, column in few.items()}]
    # A step's time follows its padded length, so these have the lengths of a real epoch.
    frames = few["x"][0, : few["x_len"][0]]
    return [
        {"id": ids, "x": np.resize(frames, layout.x_shape(work, ids)), **layout.targets(work, ids)}
        for ids in work.batch_ids(0, rank, world)[:_MOST_PADDED_SHAPES]
    ]
