"""Times the input of `Session.run`: converting feeds, and waiting for queues and iterators.

An added operation would change later operations' seeds, and a finalized graph would refuse it. So
the wait inside a graph is read from TensorFlow's own trace of some of the runs.
"""

from __future__ import annotations

import functools
import operator
import sys
import threading
import time
import weakref
from typing import Any

from .. import places
from ..clock import BATCH, ENDED, OPENED
from ..facts import GRAPH_GROWTH
from ..hook import Hook, hide_frame
from ..loader import Loader
from ..recorder import Recorder
from .causes import BETWEEN_RUNS, FeedGaps, Producers, explain_feed, explain_runners
from .feeds import KIND, feeds_of, note_error
from .plans import GraphGrowth, RunPlan

_PLANS_KEPT = 256
_EXPLAINED_EVERY = 64
_TENSOR_OF = operator.attrgetter("_wrapped")  # of a fed key, whose own hash is a Python call


class _Graph:
    """Holds what is known of one graph. It is kept on the graph, whose operations it refers to."""

    def __init__(self) -> None:
        self.plans: dict[Any, RunPlan] = {}
        self.loaders: dict[Any, Any] = {}
        self.gaps: dict[Any, FeedGaps] = {}  # by loader
        self.producers: dict[str, Producers] = {}
        self.datasets: dict[str, Any] = {}  # by the name of an iterator or of its initialiser
        self.growth = GraphGrowth()


class _Thread(threading.local):
    began: float | None = None  # the present run
    converting = 0.0
    added_trace = False
    slowest: Any = None  # conversion in it: seconds, the given value and the array
    left: float | None = None  # the run before


class Sessions:
    def __init__(self, recorder: Recorder, hook: Hook) -> None:
        self._recorder, self._hook = recorder, hook
        self._tf = sys.modules["tensorflow"]
        self._api = sys.modules["tensorflow.python.client.session"].tf_session
        self._feeds, self._thread = feeds_of(recorder), _Thread()
        self._grown: list[GraphGrowth] = []
        self._sees_conversion = False
        recorder.add_section(GRAPH_GROWTH, lambda: [each.record() for each in self._grown])

    def install(self) -> None:
        hook, modules = self._hook, sys.modules
        module = modules["tensorflow.python.client.session"]
        original = module.BaseSession._do_run

        def do_run(session: Any, handle: Any, *args: Any) -> Any:
            state = None if handle else hook.call(self._begin, session, *args)
            tracing = state[-1][:2] if state and state[-1] else args[3:]
            try:
                result = original(session, handle, *args[:3], *tracing)
            except BaseException as error:
                if state:
                    hook.call(self._end, error, *state)
                hide_frame(error)
                raise
            if state:
                hook.call(self._end, None, *state)
            return result

        hook.replace(module.BaseSession, "_do_run", do_run)
        hook.observe(module.BaseSession, "make_callable", self._bypassed)
        hook.replace(module.BaseSession, "run", self._timed_run(module.BaseSession.run))
        if hasattr(module, "numpy_compat"):
            convert = self._timed_conversion(module.numpy_compat.np_asarray)
            hook.replace(module.numpy_compat, "np_asarray", convert)
            self._sees_conversion = True
        iterator = modules["tensorflow.python.data.ops.iterator_ops"].Iterator
        hook.observe(iterator, "make_initializer", lambda _, dataset, *a, **k: dataset, self._made)
        for name in ("_make_one_shot_iterator", "_make_initializable_iterator"):
            dataset = modules["tensorflow.python.data.ops.dataset_ops"].DatasetV1
            hook.observe(dataset, name, lambda dataset, *a, **k: dataset, self._made)

    def _known(self, graph: Any) -> _Graph:
        known: _Graph | None
        owner, known = getattr(graph, "_feedbench", (None, None))
        if known is None or owner is None or owner() is not self:
            graph._feedbench = weakref.ref(self), (known := _Graph())
        return known

    def _made(self, dataset: Any, made: Any, error: BaseException | None) -> None:
        if error is None and not self._tf.executing_eagerly():
            op = made._iterator_resource.op if hasattr(made, "_iterator_resource") else made
            self._known(op.graph).datasets[op.name] = dataset

    def _bypassed(self, _: Any, fetches: Any, feed_list: Any = None, *__: Any, **___: Any) -> None:
        if not feed_list and self._recorder.in_training_thread:
            self._recorder.start()
            self._recorder.not_checked("steps run through Session.make_callable")

    # These two run at every step with cold caches, so they do without Hook.observe's layers.
    def _timed_run(self, original: Any) -> Any:
        thread = self._thread

        @functools.wraps(original)
        def run(*args: Any, **kwargs: Any) -> Any:
            thread.began, thread.converting = time.monotonic(), 0.0
            try:
                return original(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                if thread.added_trace:
                    self._hook.call(self._remove_trace, args, kwargs)
                thread.began = thread.slowest = None
                thread.left = time.monotonic()

        return run

    def _timed_conversion(self, original: Any) -> Any:
        thread = self._thread

        @functools.wraps(original)
        def convert(*args: Any, **kwargs: Any) -> Any:
            began = time.monotonic()
            try:
                array = original(*args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            if thread.began is not None and args:
                seconds = time.monotonic() - began
                thread.converting += seconds
                if thread.slowest is None or seconds > thread.slowest[0]:
                    thread.slowest = seconds, args[0], array
            return array

        return convert

    def _new_plan(self, known: _Graph, key: Any, targets: Any, fetches: Any, fed: Any) -> RunPlan:
        self._recorder.start()
        if len(known.plans) >= _PLANS_KEPT:
            known.plans.clear()
        plan = known.plans[key] = RunPlan(targets, fetches, [each.deref() for each in fed])
        return plan

    def _find_loader(self, known: _Graph, plan: RunPlan) -> None:
        source = plan.reads[0].inputs[0].op.name if plan.reads else None
        if source in known.datasets:
            plan.feed = self._feeds.of_dataset(known.datasets[source])
            plan.loader = plan.feed.loader
        elif plan.loader is None and (source or plan.arrays):
            kind = "feed_dict"
            if source:
                kind = KIND if plan.reads[0].type.startswith("Iterator") else "queue"
            key = kind, source or tuple(plan.arrays), plan.trains
            if key not in known.loaders:
                site = places.caller()
                known.loaders[key] = self._recorder.loader(kind, key, known, site)
                if kind == KIND:
                    self._recorder.not_checked(
                        "the stages of a dataset whose graph iterator is fed by handle, or is "
                        "older than the profile"
                    )
            loader = plan.loader = known.loaders[key]
            if kind == "feed_dict" and plan.trains:
                gaps = FeedGaps(loader, self._recorder.sampler)
                plan.gaps = known.gaps.setdefault(loader, gaps)
        elif plan.loader is None and plan.trains:
            self._recorder.not_checked("Session.run calls that train with no batch as input")

    def _begin(self, session: Any, targets: Any, fetches: Any, fed: Any, *tracing: Any) -> Any:
        recorder, thread, graph = self._recorder, self._thread, session._graph
        known = self._known(graph)
        key = (*map(id, targets), *map(id, fetches), None, *map(id, map(_TENSOR_OF, fed)))
        plan = known.plans.get(key) or self._new_plan(known, key, targets, fetches, fed)
        for op in plan.enqueues:
            known.producers.setdefault(op.inputs[0].op.name, Producers()).ran(op, fed)
        for op in plan.opens:
            iterator = op.inputs[1].op.name
            if op.name in known.datasets:
                known.datasets[iterator] = known.datasets[op.name]
            if iterator in known.datasets:
                feed = self._feeds.of_dataset(known.datasets[iterator])
                feed.opening()
                recorder.end(feed.loader, recorder.begin(feed.loader), OPENED)
        if not plan.is_step and not recorder.in_training_thread:
            return None
        if plan.is_step and (plan.loader is None or plan.feed):
            self._find_loader(known, plan)
        now = time.monotonic()
        converting = thread.converting if self._sees_conversion else now - (thread.began or now)
        began = plan.loader and recorder.begin(plan.loader)
        buffers, waited = None, converting
        if began and plan.reads:
            buffers = self._trace_buffers(*tracing) if plan.wants_trace else None
        # Where the graph has grown, the gap went to building it.
        elif began and plan.gaps and known.growth.version == graph.version:
            since = max(thread.left or now, recorder.clock.gap.began)
            if thread.began and since < thread.began and plan.loader and plan.loader.batches:
                waited += plan.gaps.waited(since, thread.began, converting, fed)
        return graph, known, plan, fed, began and began - waited, waited, now, buffers

    def _trace_buffers(self, options: Any, metadata: Any) -> Any:
        """Returns the options and metadata to run with, and those of them that are to be freed."""
        api = self._api
        text = api.TF_GetBuffer(options) if options else b""
        asked = self._tf.compat.v1.RunOptions.FromString(text)
        self._thread.added_trace = not asked.trace_level
        asked.trace_level = asked.trace_level or asked.SOFTWARE_TRACE  # which waits for no device
        made = [api.TF_NewBufferFromString(asked.SerializeToString())]
        if not metadata:
            made.append(api.TF_NewBuffer())
        return made[0], metadata or made[1], made

    def _remove_trace(self, args: Any, kwargs: Any) -> None:
        # MonitoredSession always asks for metadata, and its hooks get no trace but their own.
        self._thread.added_trace = False
        metadata = args[4] if len(args) > 4 else kwargs.get("run_metadata")
        if metadata is not None:
            metadata.ClearField("step_stats")

    def _end(self, error: Any, graph: Any, known: _Graph, plan: RunPlan, *rest: Any) -> None:
        fed, began, waited, started, buffers = rest
        recorder, loader = self._recorder, plan.loader
        now, trace = time.monotonic(), None
        if buffers:
            trace = None if error else bytes(self._api.TF_GetBuffer(buffers[1]))
            for each in buffers[2]:
                self._api.TF_DeleteBuffer(each)
        if loader:
            if error:
                recorder.end(loader, began, ENDED, waited + now - started)
                note_error(loader, error)
            else:
                waited += plan.waited(now - started, trace) if plan.reads else 0.0
                recorder.end(loader, began, BATCH, waited)
            if plan.feed and (not error or isinstance(error, self._tf.errors.OutOfRangeError)):
                plan.feed.called(ENDED if error else BATCH)
            if not error and began:
                loader.evaluated += plan.uses_model and not plan.trains
                if loader.batches < 8 or loader.batches % _EXPLAINED_EVERY == 0:
                    self._explain(known, plan, loader, fed)
        if plan.trains and not error:
            recorder.trained()
        if not error and recorder.in_training_thread:
            preparing = known.growth.ran(graph, now - started, plan.is_step)
            if preparing:
                recorder.clock.compiled(preparing)
            if known.growth.runs_grown and known.growth not in self._grown:
                self._grown = [*self._grown[-7:], known.growth]

    def _explain(self, known: _Graph, plan: RunPlan, loader: Loader, fed: Any) -> None:
        if loader.kind == "queue":
            queue = plan.reads[0].inputs[0].op
            producers = known.producers.get(queue.name)
            loader.cause = producers.explain(queue.name) if producers else explain_runners(queue)
        elif plan.gaps and plan.gaps.outweigh_conversion:
            loader.cause = BETWEEN_RUNS
        elif loader.kind == "feed_dict" and self._thread.slowest:
            _, value, array = self._thread.slowest
            for tensor in (key.deref() for key, each in fed.items() if each is array):
                loader.cause = explain_feed(tensor.op.name, value, tensor.dtype, loader.site)


def install(recorder: Recorder, hook: Hook) -> None:
    Sessions(recorder, hook).install()
