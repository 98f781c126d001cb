"""Stops tf.data's threads while Python can still answer them.

Python kills a thread that calls it during shutdown, and the iterator that owns the thread then
waits for it for ever. So a program could hang on leaving a loop early, or on any error in it.
"""

import atexit
import gc
import os
from typing import Any
from weakref import WeakSet

import tensorflow as tf

_datasets: WeakSet[Any] = WeakSet()
os.register_at_fork(after_in_child=_datasets.clear)  # a child has none of their threads


def stopped_at_exit(dataset: Any) -> Any:
    """For a dataset that may call Python. It covers any dataset that is built on this one."""
    _datasets.add(dataset)
    return dataset


@atexit.register
def _stop_iterators() -> None:
    kinds = set(tf.data.Iterator.__subclasses__())
    for iterator in [each for each in gc.get_objects() if type(each) in kinds] if _datasets else []:
        dataset: Any = getattr(iterator, "_dataset", None)
        if _is_built_on_ours(dataset) and not tf.is_symbolic_tensor(iterator._iterator_resource):
            # A traceback may hold the iterator, so it is emptied instead of deleted.
            with tf.device(iterator._iterator_resource.device):
                empty = dataset.take(0)._variant_tensor
                tf.raw_ops.MakeIterator(dataset=empty, iterator=iterator._iterator_resource)


def _is_built_on_ours(dataset: Any) -> bool:
    layer = set() if dataset is None else {dataset}
    while layer and layer.isdisjoint(_datasets):
        layer = {below for each in layer for below in each._inputs()}
    return bool(layer)
