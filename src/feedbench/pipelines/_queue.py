"""`queue` is a FIFOQueue of whole batches, filled by Python threads."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from feedbench import frameworks
from feedbench.pipelines._graph_input import Feeds, GraphInput
from feedbench.pipelines._host_batches import host_batches
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._settings import Stock, ThreadSettings
from feedbench.workloads.workload import Workload


class QueueSettings(ThreadSettings):
    @property
    def depth(self) -> int:
        return int(self.prefetch) + (3 if self.threads > 1 else 1)


@Stock(QueueSettings, frameworks.TENSORFLOW, uses_session=True, borrows_decoder=True)
def queue(
    work: Workload,
    *,
    rank: int | None = None,
    world: int | None = None,
    shuffle: bool = True,
    first_epoch: int = 0,
    epochs: int = 1,
    evaluate: bool = False,
    threads: int | None = None,
    prefetch: int | None = None,
    shuffle_buffer: int | None = None,
    requests: int | None = None,
) -> GraphInput:
    """Returns a queue of `prefetch` batches that `threads` threads fill. Its feeds are empty."""
    schedule = Schedule(
        work, rank, world, shuffle, first_epoch, epochs, evaluate, shuffle_buffer, requests
    )
    settings = QueueSettings(threads, prefetch).resolved(work, schedule.world)
    frameworks.TENSORFLOW.require("queue")
    return _Queue(schedule, settings)


class _Queue(GraphInput):
    def __init__(self, schedule: Schedule, settings: QueueSettings) -> None:
        import tensorflow as tf

        super().__init__(schedule)
        self._threads = settings.threads
        self._inputs = self._placeholders()
        with self.graph.as_default(), tf.device("/CPU:0"):
            fifo = tf.queue.FIFOQueue(
                settings.prefetch,
                dtypes=[tensor.dtype for tensor in self._inputs.values()],
                names=list(self._inputs),
            )
            self._enqueue = fifo.enqueue(self._inputs)
            self._size, self._close = fifo.size(), fifo.close()
            self.batch = fifo.dequeue()
            for key, tensor in self._inputs.items():  # a queue's own shapes could not vary
                self.batch[key].set_shape(tensor.shape)

    @contextmanager
    def running(self, session: Any) -> Iterator[Feeds]:
        stop, errors = threading.Event(), list[Exception]()
        producer = threading.Thread(
            target=self._produce, args=(session, stop, errors), name="feedbench-queue", daemon=True
        )
        producer.start()
        try:
            yield ({} for _ in range(len(self)))
        except Exception:
            if errors:  # the step saw only that the queue had closed
                raise errors[0] from None
            raise
        finally:
            stop.set()
            self._drain(session, producer)

    def _produce(self, session: Any, stop: threading.Event, errors: list[Exception]) -> None:
        # With two batches ahead, no loading thread rests while a batch is finished or enqueued.
        ahead = 2 if self._threads > 1 else 0
        batches = host_batches(self._schedule, self._threads, ahead)
        try:
            with closing(batches):
                for batch in batches:
                    session.run(self._enqueue, {self._inputs[key]: batch[key] for key in batch})
                    if stop.is_set():
                        return
        except Exception as error:
            errors.append(error)
            with suppress(RuntimeError):  # the session may be closed already
                session.run(self._close)

    def _drain(self, session: Any, producer: threading.Thread) -> None:
        """Frees a blocked producer by emptying the queue; a closed one could not be used again."""
        with suppress(RuntimeError):  # closing the session has freed it already
            while producer.is_alive() or session.run(self._size):
                if session.run(self._size):
                    session.run(self.batch["id"])
                else:
                    producer.join(0.005)
        producer.join()
