"""Each builder here turns a workload into a framework's own input pipeline.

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

from typing import TYPE_CHECKING

from feedbench import names
from feedbench.pipelines._graph_input import GraphInput as GraphInput

# A line here registers a pipeline. The help and the tables list them in this order.
# isort: off
from feedbench.pipelines._feed_dict import feed_dict as feed_dict
from feedbench.pipelines._queue import queue as queue
from feedbench.pipelines._datasets import datasets as datasets
from feedbench.pipelines._datasets import datasets_memory as datasets_memory
from feedbench.pipelines._datasets import datasets_disk as datasets_disk
from feedbench.pipelines._torchvision import torchvision as torchvision
from feedbench.pipelines._dataloader import dataloader as dataloader
from feedbench.pipelines._dali import dali as dali
from feedbench.pipelines._service import datasets_service as datasets_service
from feedbench.pipelines._fast import fast as fast
from feedbench.pipelines._fast import fast_cached as fast_cached

if not TYPE_CHECKING:  # a type checker cannot read this list, and would hide the builders
    __all__ = ["GraphInput", *names.PIPELINES]
