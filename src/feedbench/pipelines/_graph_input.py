"""The base of what `feed_dict` and `queue` return."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from typing import Any

from feedbench.data.source import Array
from feedbench.pipelines._schedule import Schedule
from feedbench.workloads import layout

Feeds = Iterator[dict[Any, Array]]


class GraphInput(ABC):
    """Input for a `tf.compat.v1.Session`. Build the model on `batch`, a dict of tensors in `graph`.

    `graph` is the default graph where the builder was called in one, and otherwise a new graph.
    """

    batch: dict[str, Any]
    prefetches = True  # whether it makes batches during the step

    def __init__(self, schedule: Schedule) -> None:
        import tensorflow as tf

        self._schedule = schedule
        self.graph = tf.Graph() if tf.executing_eagerly() else tf.compat.v1.get_default_graph()

    @abstractmethod
    def running(self, session: Any) -> AbstractContextManager[Feeds]:
        """Starts one pass and stops it on exit. Gives the `feed_dict` for each step in turn."""

    def __len__(self) -> int:
        return len(self._schedule)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        """Yields one pass as NumPy batches, through a session of its own."""
        import tensorflow as tf

        session = tf.compat.v1.Session(graph=self.graph)
        with closing(session), self.running(session) as feeds:
            for feed in feeds:
                yield session.run(self.batch, feed)

    def _placeholders(self) -> dict[str, Any]:
        import tensorflow as tf

        with self.graph.as_default():
            return {
                key: tf.compat.v1.placeholder(dtype, shape, key)
                for key, (shape, dtype) in layout.columns(self._schedule.work).items()
            }
