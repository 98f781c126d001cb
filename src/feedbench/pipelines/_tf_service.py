"""The graphs on both sides of a tf.data service.

A replica's steps are numbered on through the epochs. The dispatcher deals the numbers out, and the
worker that draws one makes that whole batch, so none is short and no worker waits for an epoch to
end. A **job** is such a run of numbers, which has no end: a pass that is read to its end leaves
the job to the next. A job for each pass would stall there, and leave one more copy of the graph in
the dispatcher, which forgets none.
"""

import weakref
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from feedbench.cache.safe import without_autograph
from feedbench.errors import FeedbenchError
from feedbench.pipelines import _service_probe, _service_servers, _tf_evaluation
from feedbench.pipelines import _tf_common as common
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._service import REQUESTS_A_WORKER, ServiceSettings
from feedbench.pipelines._tf_data import graphs_for
from feedbench.pipelines._tf_keepsake import keeping
from feedbench.pipelines._tf_reorder import in_order
from feedbench.workloads import layout

Dataset = tf.data.Dataset
_service = tf.data.experimental.service
_NO_END = 2**62
# How far the others may run ahead of a batch before its worker is taken for lost.
_MOST_HELD_BYTES, _MOST_HELD, _FEWEST_HELD_A_WORKER = 2**31, 4096, 16


@without_autograph
def served(schedule: Schedule, settings: ServiceSettings) -> Any:
    client = _Client(schedule, settings)
    # TensorFlow keeps every Python function that a graph has called, so this must not own it.
    weak = weakref.proxy(client)
    columns = layout.columns(schedule.work)
    shapes, types = zip(*(columns[k] for k in ("id", "x", "x_len") if k in columns), strict=True)
    if schedule.work.recipe.predicts_next:  # y is still in x
        shapes = (shapes[0], (shapes[0][0], None))
    structure = {"output_types": types, "output_shapes": shapes}

    def one_pass(epoch: Any) -> Any:
        def end(_: Any) -> Any:
            tf.numpy_function(lambda first: weak.take_back(int(first)), [epoch], [])
            return False

        handle, loan = tf.py_function(lambda e: weak.lend(int(e)), [epoch], [tf.string, tf.uint8])
        job = tf.raw_ops.IteratorFromStringHandleV2(string_handle=handle, **structure)
        on_loan = Dataset.from_tensors(loan)
        steps = on_loan.repeat(len(schedule)).concatenate(on_loan.filter(end))
        return steps.map(lambda _: tuple(tf.raw_ops.IteratorGetNextSync(iterator=job, **structure)))

    with tf.device("/CPU:0"):
        batches = common.passes(schedule).flat_map(one_pass)
        dataset = common.finished(batches, schedule, settings.prefetch)
    dataset._feedbench_client = client
    return dataset


class _Job(NamedTuple):
    # The bare resource. `stopped_at_exit` would keep a Python iterator alive past its servers.
    iterator: Any
    dataset: Any  # which the iterator needs


@dataclass
class _Held:
    """Lets go of jobs first, since servers cannot stop while a worker is calling Python."""

    servers: _service_servers.Servers | None
    jobs: dict[int, _Job] = field(default_factory=dict)  # by the epoch that each starts at

    def release(self) -> None:
        self.jobs = {}
        self.servers = None

    __del__ = release


class _Client:
    """One dataset's jobs: iterators, which Python touches only as a pass starts or ends."""

    def __init__(self, schedule: Schedule, settings: ServiceSettings) -> None:
        self._schedule, self._settings, self._is_local = schedule, settings, not settings.address
        servers = _service_servers.shared(settings.workers) if self._is_local else None
        self._address = servers.address if servers else settings.address
        self._count_workers()
        self._held = _Held(servers)  # with the job that the last pass left
        self._loans = weakref.WeakValueDictionary[int, _Held]()  # by their passes' first epochs
        # It runs at exit too, when `stopped_at_exit` ends the jobs that are in use.
        self._release = weakref.finalize(self, self._held.release)

    def lend(self, epoch: int) -> tuple[Any, Any]:
        """A job's handle, and a tensor whose end is the job's too, unless it is taken back."""
        loan = self._loans[epoch] = _Held(self._held.servers)
        if not self._release.alive:
            raise FeedbenchError("The program is ending, so no pass can start.")
        try:
            job = self._held.jobs.pop(epoch)
        except KeyError:
            job = self._start_job(epoch)
        loan.jobs[epoch] = job
        return tf.raw_ops.IteratorToStringHandle(resource_handle=job.iterator), keeping(loan)

    def take_back(self, epoch: int) -> None:
        """For the pass from `epoch`, once it has been read to its end."""
        if self._release.alive:
            self._held.jobs = {epoch + self._schedule.epochs: self._loans[epoch].jobs.pop(epoch)}

    def _count_workers(self) -> int:
        if self._is_local:
            return int(self._settings.workers)
        return _service_probe.count_workers(self._address, self._settings.workers or 1)

    @without_autograph
    def _start_job(self, epoch: int) -> _Job:
        first, workers = epoch * self._schedule.steps_per_epoch, self._count_workers()
        from_service = _service.distribute(
            _service.ShardingPolicy.DYNAMIC,
            self._address,
            max_outstanding_requests=REQUESTS_A_WORKER * workers,
            compression=None,
            # LOCAL hands tensors over with no copy, and frees the workers' buffers afterwards.
            target_workers="LOCAL" if self._is_local else "ANY",
        )
        with tf.device("/CPU:0"):
            numbered = self._on_workers(first).apply(from_service)
            if self._is_local and workers == 1:  # which no other can join, or overtake
                ordered = numbered.map(lambda _, batch: batch)
            else:
                ordered = in_order(numbered, first, self._most_held(workers))
            dataset = ordered.with_options(common.untuned())
            return _Job(iter(dataset)._iterator_resource, dataset)

    def _on_workers(self, first: int) -> Any:
        schedule, threads = self._schedule, self._settings.threads
        graphs, steps = graphs_for(schedule.work), schedule.steps_per_epoch

        def look_up(known: Any, number: Any) -> Any:
            epoch = number // steps
            ids = tf.cond(
                epoch == known[0], lambda: known[1], lambda: graphs.batch_ids(schedule, epoch)
            )
            return (epoch, ids), (number, epoch, ids[number % steps])

        with tf.device("/CPU:0"):
            numbers, calls = Dataset.range(first, _NO_END), threads or tf.data.AUTOTUNE
            if schedule.work.is_evaluation:
                batches = _tf_evaluation.Graphs(schedule, graphs).numbered(numbers, calls)
            else:
                no_ids = tf.zeros([steps, schedule.work.batch_size], tf.int64)
                drawn = numbers.scan((tf.constant(-1, tf.int64), no_ids), look_up)
                batches = graphs.numbered(schedule.work, drawn, calls)
            return batches.with_options(common.untuned()) if threads else batches

    def _most_held(self, workers: int) -> int:
        work = self._schedule.work
        widest = np.full(work.batch_size, 0 if work.lengths is None else work.lengths.argmax())
        size = int(np.prod(layout.x_shape(work, widest))) * work.recipe.dtype.itemsize
        return max(_FEWEST_HELD_A_WORKER * workers, min(_MOST_HELD, _MOST_HELD_BYTES // size))
