"""Judges whether a pipeline makes batches while the loop is busy, alike for ours and a user's."""

import sys
from typing import Any

from feedbench.pipelines._dataloader import Batches
from feedbench.pipelines._fast.loader import Loader
from feedbench.pipelines._graph_input import GraphInput

# tf.data's stages that run in threads of their own, and those that only pass an element on.
_ASYNCHRONOUS = ("_Prefetch", "_Parallel", "_MapAndBatch", "_DataService")
_PASSING = ("_Options", "_Repeat", "_Take", "_Skip", "_AssertCardinality", "DatasetV1Adapter")


def prefetches(pipeline: Any) -> bool:
    """Returns whether a pipeline works ahead, or False if its workings cannot be seen."""
    if isinstance(pipeline, GraphInput):
        return pipeline.prefetches
    if _is_a(pipeline, "torch.utils.data", "DataLoader"):
        if _is_a(pipeline, "feedbench.loader.dataloader", "DataLoader"):
            return bool(pipeline.num_workers) and not pipeline._needs_no_workers()
        dataset = pipeline.dataset
        return pipeline.num_workers > 0 or (isinstance(dataset, Batches) and dataset.is_read_ahead)
    if _is_a(pipeline, "tensorflow.python.data.ops.dataset_ops", "DatasetV2"):
        return _ends_in_a_prefetch(pipeline)
    is_dali = _is_a(pipeline, "nvidia.dali.plugin.base_iterator", "_DaliBaseIterator")
    return is_dali or isinstance(pipeline, Loader)


def _is_a(value: object, module: str, name: str) -> bool:
    """Does what `isinstance` does, without importing the class's framework."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def _ends_in_a_prefetch(dataset: Any) -> bool:
    options = dataset.options()
    if False not in (options.autotune.enabled, options.experimental_optimization.inject_prefetch):
        return True  # tf.data adds one itself
    while type(dataset).__name__.startswith(_PASSING):
        dataset = dataset._inputs()[0]
    return type(dataset).__name__.startswith(_ASYNCHRONOUS)
