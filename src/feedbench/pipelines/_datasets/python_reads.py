"""Hands tf.data the images that Python reads ahead, with one call of Python for each batch."""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from itertools import count
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
import tensorflow as tf

from feedbench.data.source import Array
from feedbench.errors import FeedbenchError
from feedbench.pipelines._datasets import common
from feedbench.pipelines._read_ahead import fetched
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads.on_tensorflow import encoded

Dataset = tf.data.Dataset
_OVER = "The pass is over."
# TensorFlow keeps every Python function that a graph has called, so a graph has only a key.
_streams, _keys = WeakValueDictionary[int, "Stream"](), count()
os.register_at_fork(after_in_child=_streams.clear)


class Stream:
    """Gives out each batch once, by its number. Its threads end when it is freed."""

    def __init__(
        self, schedule: Schedule, epochs: Iterable[Sequence[Array]], is_shuffled: bool = False
    ) -> None:
        source: Any = schedule.work.source
        batches = fetched(source, epochs, schedule.streaming, is_shuffled=is_shuffled)
        self._numbered, self._lock = enumerate(batches), threading.Lock()
        self._passed: dict[int, dict[int, bytes]] = {}  # a service's workers may ask out of turn
        self.key = next(_keys)
        _streams[self.key] = self

    @classmethod
    def of_epochs(cls, schedule: Schedule, epochs: Iterable[int]) -> Self:
        batches = (schedule.batch_ids(epoch, schedule.rank, schedule.world) for epoch in epochs)
        return cls(schedule, batches, schedule.shuffle)

    def take(self, number: int) -> dict[int, bytes]:
        with self._lock:
            while number not in self._passed:
                if not (numbered := next(self._numbered, None)):
                    raise FeedbenchError(_OVER)
                self._passed.update([numbered])
            return self._passed.pop(number)


def applies(schedule: Schedule) -> bool:
    return bool(schedule.streaming.requests and schedule.work.source.work_in_python("tf.data"))


def samples(begin: Callable[[int], Stream], epoch: Any, steps: int) -> Any:
    """Returns the (id, contents) of a stream that each iterator begins, and frees as it ends."""

    def lend(first: Any) -> tuple[int, Any]:
        stream = begin(int(first))
        return stream.key, common.tensor_holding(stream)

    def turns(first: Any) -> Any:
        loan = tuple(tf.py_function(lend, [first], [tf.int64, tf.uint8]))
        return Dataset.from_tensors(loan).repeat(steps).enumerate()

    batches = Dataset.from_tensors(epoch).flat_map(turns).map(lambda n, loan: batch(loan[0], n))
    return batches.prefetch(1).unbatch()


def batch(key: Any, number: Any) -> tuple[Any, Any]:
    """Returns the ids and the contents of one batch of the stream that has this key."""
    ids, contents = encoded.from_python(_as_arrays, [key, number], tf.int64, tf.string)
    return tf.ensure_shape(ids, [None]), tf.ensure_shape(contents, [None])


def _as_arrays(key: Any, number: Any) -> list[Array]:
    if not (stream := _streams.get(int(key))):
        raise FeedbenchError(_OVER)
    taken = stream.take(int(number))
    return [np.fromiter(taken, np.int64), np.array([*taken.values()], object)]
