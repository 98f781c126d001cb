"""Builds the graphs on both sides of a tf.data service.

A replica's steps are numbered on through the epochs. The dispatcher deals the numbers out, and the
worker that draws one makes that whole batch, so none is short and no worker waits for an epoch to
end. A **job** is such a run of numbers, which has no end: a pass that is read to its end leaves
the job to the next. A job for each pass would stall there, and leave one more copy of the graph in
the dispatcher, which forgets none.
"""

import weakref
from dataclasses import dataclass, field
from itertools import count
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from feedbench.cache.tf_stages import without_autograph
from feedbench.errors import FeedbenchError
from feedbench.pipelines._datasets import common, of_streams
from feedbench.pipelines._datasets.graphs import EvaluationGraphs, graphs_for
from feedbench.pipelines._datasets.python_reads import Stream
from feedbench.pipelines._schedule import Schedule
from feedbench.pipelines._service.servers import Servers, count_workers, shared_servers
from feedbench.pipelines._service.settings import REQUESTS_A_WORKER, ServiceSettings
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
    stream: Stream | None  # which the workers share


@dataclass
class _Held:
    """Keeps servers and jobs. Jobs go first, as a server cannot stop while it is calling Python."""

    servers: Servers | None
    jobs: dict[int, _Job] = field(default_factory=dict)  # by the epoch that each starts at

    def release(self) -> None:
        self.jobs = {}
        self.servers = None

    __del__ = release


class _Client:
    """Owns one dataset's jobs: iterators, which Python touches only as a pass starts or ends."""

    def __init__(self, schedule: Schedule, settings: ServiceSettings) -> None:
        self._schedule, self._settings, self._is_local = schedule, settings, not settings.address
        servers = shared_servers(settings.workers) if self._is_local else None
        self._address = servers.address if servers else settings.address
        self._count_workers()
        self._held = _Held(servers)  # with the job that the last pass left
        self._loans = weakref.WeakValueDictionary[int, _Held]()  # by their passes' first epochs
        # It runs at exit too, when `stopped_at_exit` ends the jobs that are in use.
        self._release = weakref.finalize(self, self._held.release)

    def lend(self, epoch: int) -> tuple[Any, Any]:
        """Returns a job's handle, and a tensor whose end ends the job unless it is taken back."""
        loan = self._loans[epoch] = _Held(self._held.servers)
        if not self._release.alive:
            raise FeedbenchError("The program is ending, so no pass can start.")
        left = self._held.jobs.pop(epoch, None)
        job = loan.jobs[epoch] = left or self._start_job(epoch)
        handle = tf.raw_ops.IteratorToStringHandle(resource_handle=job.iterator)
        return handle, common.tensor_holding(loan)

    def take_back(self, epoch: int) -> None:
        """Keeps the job of the pass from `epoch`, which was read to its end, for the next pass."""
        if self._release.alive:
            self._held.jobs = {epoch + self._schedule.epochs: self._loans[epoch].jobs.pop(epoch)}

    def _count_workers(self) -> int:
        if self._is_local:
            return int(self._settings.workers)
        return count_workers(self._address, self._settings.workers or 1)

    @without_autograph
    def _start_job(self, epoch: int) -> _Job:
        first, workers = epoch * self._schedule.steps_per_epoch, self._count_workers()
        is_a_stream = graphs_for(self._schedule) is of_streams
        stream = Stream.of_epochs(self._schedule, count(epoch)) if is_a_stream else None
        from_service = _service.distribute(
            _service.ShardingPolicy.DYNAMIC,
            self._address,
            max_outstanding_requests=REQUESTS_A_WORKER * workers,
            compression=None,
            # LOCAL hands tensors over with no copy, and frees the workers' buffers afterwards.
            target_workers="LOCAL" if self._is_local else "ANY",
        )
        with tf.device("/CPU:0"):
            numbered = self._on_workers(first, stream).apply(from_service)
            if self._is_local and workers == 1:  # which no other can join, or overtake
                ordered = numbered.map(lambda _, batch: batch)
            else:
                ordered = in_order(numbered, first, self._most_held(workers))
            dataset = ordered.with_options(common.untuned())
            return _Job(iter(dataset)._iterator_resource, dataset, stream)

    def _on_workers(self, first: int, stream: Stream | None) -> Any:
        schedule, threads = self._schedule, self._settings.threads
        graphs, steps = graphs_for(schedule), schedule.steps_per_epoch

        def look_up(known: Any, number: Any) -> Any:
            epoch = number // steps
            ids = tf.cond(
                epoch == known[0], lambda: known[1], lambda: graphs.batch_ids(schedule, epoch)
            )
            return (epoch, ids), (number, epoch, ids[number % steps])

        with tf.device("/CPU:0"):
            numbers, calls = Dataset.range(first, _NO_END), threads or tf.data.AUTOTUNE
            if stream:
                samples = of_streams.numbered(schedule, numbers, stream, first, calls)
                if schedule.work.is_evaluation:
                    batches = EvaluationGraphs(schedule, graphs).batched(samples)
                else:
                    batches = common.by_number(schedule.work, samples)
            elif schedule.work.is_evaluation:
                batches = EvaluationGraphs(schedule, graphs).numbered(numbers, calls)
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


def in_order(numbered: Any, first: int, most_held: int) -> Any:
    """Turns (number, batch) in the order that workers finish into the batches from `first` on."""
    specs = numbered.element_spec[1]
    lost = (
        f"A batch is still missing after {most_held:,} later ones, so a worker of the tf.data "
        "service has stopped or stalled. Check the workers, then iterate again."
    )

    def arrive(state: Any, element: Any) -> Any:
        (due, numbers, held), (number, batch) = state, element
        # Of the old state, so that it fails again for a loop that ignores errors.
        with tf.control_dependencies([tf.Assert(tf.size(numbers) < most_held, [lost])]):
            later = tf.cast(numbers > number, tf.int32)
        places = [tf.range(tf.size(numbers)) + later, tf.reduce_sum(1 - later)]
        numbers = tf.dynamic_stitch(places, [numbers, number])
        held = tf.dynamic_stitch(places, [held, box(batch)])
        ready = tf.math.count_nonzero(numbers == due + tf.range(tf.size(numbers, tf.int64)))
        return (due + ready, numbers[ready:], held[ready:]), held[:ready]

    def box(tensors: Any) -> Any:
        # Boxes are moved about without a copy of what is in them.
        return tf.raw_ops.OptionalFromValue(components=list(tensors))

    def unbox(boxed: Any) -> Any:
        types, shapes = [spec.dtype for spec in specs], [spec.shape for spec in specs]
        return tuple(
            tf.raw_ops.OptionalGetValue(optional=boxed, output_types=types, output_shapes=shapes)
        )

    nothing = (tf.constant(first, tf.int64), tf.zeros([0], tf.int64), box([0])[None][:0])
    return numbered.scan(nothing, arrive).unbatch().map(unbox)
