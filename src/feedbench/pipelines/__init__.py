"""Builders from a workload to a framework's own input pipeline.

Every builder takes the same keywords, then its own settings:

- `rank` and `world`: this replica, and how many replicas share the data. They come from the
  launcher unless they are given.
- `shuffle`: whether the order changes from epoch to epoch.
- `first_epoch` and `epochs`: one pass yields `epochs` epochs, and iterating again gives the
  following ones.
- `evaluate`: every sample exactly once over all replicas, in a fixed order, with nothing random.

A batch is a dict of `id`, `x` and `y`, with `x_len` and `y_len` where those are padded. A
framework is imported when its builder is first called.
"""

from feedbench.pipelines._dali import dali
from feedbench.pipelines._dataloader import dataloader
from feedbench.pipelines._datasets import datasets, datasets_disk, datasets_memory
from feedbench.pipelines._fast import fast, fast_cached
from feedbench.pipelines._feed_dict import feed_dict
from feedbench.pipelines._graph_input import GraphInput
from feedbench.pipelines._queue import queue
from feedbench.pipelines._service import datasets_service

__all__ = [
    "GraphInput",
    "dali",
    "dataloader",
    "datasets",
    "datasets_disk",
    "datasets_memory",
    "datasets_service",
    "fast",
    "fast_cached",
    "feed_dict",
    "queue",
]
