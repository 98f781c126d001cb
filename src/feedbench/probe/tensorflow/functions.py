"""Watches tf.function calls: which train, which read an iterator, and which had to be compiled."""

from __future__ import annotations

import functools
import sys
import threading
import time
import weakref
from typing import Any, Hashable

from .. import places
from ..clock import BATCH, ENDED
from ..compiles import CompileCounter, Compiles
from ..facts.compiles import TF_COMPILES
from ..hook import Hook, hide_frame
from ..model.loop import BACKWARD, FORWARD, UPDATE
from ..recorder import Recorder
from . import graphs, models, stamps
from .feeds import feeds_of, note_error

_FUNCTIONS = "tensorflow.python.eager.polymorphic_function"
_LOOPS = ("ReduceDataset", "MakeIterator", "MultiDeviceIteratorInit")
_KERAS_LOOPS = "keras.src.backend.tensorflow.trainer"
_SIGNATURES_KEPT = 4096


class Traced:
    """Describes what one trace of a function does."""

    def __init__(self, concrete: Any) -> None:
        graph = concrete.graph
        nodes = graphs.names_and_types(graph)
        kinds = {kind for _, kind in nodes}
        self.trains = graphs.trains(nodes)
        self.is_model = self.trains or any(len(each.shape or ()) > 1 for each in graph.variables)
        self.loops = bool(kinds.intersection(_LOOPS))
        self.reads = any(kind.startswith("IteratorGetNext") for kind in kinds)
        self.stamped = any(stamps.TABLE in name for name, _ in nodes)
        inner = [graphs.definition(each).attr for each in graph._functions.values()]
        attrs = [concrete.function_def.attr, *inner]
        self.xla = any("_XlaMustCompile" in each and each["_XlaMustCompile"].b for each in attrs)
        self.group: CompileCounter | None = None
        self.announced = False
        given = graph.inputs[: len(graph.inputs) - len(graph.captures)] if self.xla else []
        self._open = [at for at, each in enumerate(given) if not each.shape.is_fully_defined()]
        self._seen: set[Hashable] = set()

    def meets_new_shapes(self, inputs: Any) -> bool:
        """Tells whether XLA has to compile it again for these inputs, and remembers them."""
        known = len(self._seen)
        if self._open and known < _SIGNATURES_KEPT:
            self._seen.add(tuple(tuple(inputs[at].shape) for at in self._open if at < len(inputs)))
        return len(self._seen) > known


class _Thread(threading.local):
    call: Any = None  # the outermost tf.function that is being called, and since when
    running = False


def install(recorder: Recorder, hook: Hook) -> None:
    tf = sys.modules["tensorflow"]
    feeds, thread, compiles = feeds_of(recorder), _Thread(), Compiles()
    traces: Any = weakref.WeakKeyDictionary()
    totals: list[stamps.Totals] = []  # made when needed, since it starts TensorFlow's runtime
    recorder.add_section(TF_COMPILES, compiles.record)

    def outermost(original: Any) -> Any:
        # It runs at every step with cold caches, so it does without Hook.observe's layers.

        @functools.wraps(original)
        def call(function: Any, /, *args: Any, **kwargs: Any) -> Any:
            outer = thread.call
            if outer is None:
                thread.call = function, time.monotonic(), function.experimental_get_tracing_count()
            try:
                return original(function, *args, **kwargs)
            except BaseException as error:
                hide_frame(error)
                raise
            finally:
                thread.call = outer

        return call

    def running(concrete: Any, tensor_inputs: Any, captured_inputs: Any, *_: Any, **__: Any) -> Any:
        if thread.running or feeds.thread.inside or not tf.executing_eagerly():
            return None
        traced_until = time.monotonic()
        traced = traces.get(concrete) or traces.setdefault(concrete, Traced(concrete))
        feed = began = resource = None
        entered, booked_s = False, 0.0
        if traced.reads or traced.loops:
            inputs = *tensor_inputs, *captured_inputs
            resource = next((each for each in inputs if feeds.by_resource.get(each)), None)
            feed = reader(traced, resource)
            began = feed and recorder.begin(feed.loader)
        elif traced.is_model and models.is_heeded(recorder):
            if traced.group is None and thread.call:  # its tracing is in the gap that now ends
                recorder.clock.compiled(booked_s := traced_until - thread.call[1])
                recorder.loop.sets_up()
            entered = enter(traced)
        thread.running = True
        times = traced_until, booked_s, time.monotonic()
        return traced, tensor_inputs, resource, feed, began, entered, times

    def enter(traced: Traced) -> bool:
        caller = places.caller_of(sys._getframe())
        if str(caller.f_globals.get("__name__")).startswith(_KERAS_LOOPS):
            traced.is_model, recorder.loop.times_input = False, True  # all of it is tf.data's
            return False
        models.enter(recorder, caller, traced.trains or models.is_taped())
        return True

    def reader(traced: Traced, resource: Any) -> Any:
        feed = None
        if traced.stamped and not traced.loops:
            feed = feeds.by_resource.get(resource)
            if not totals:
                totals.append(stamps.Totals())
        if not traced.announced:
            traced.announced = True
            recorder.start()
            if traced.loops:
                recorder.not_checked("a dataset that a tf.function loops over, inside its graph")
            elif not feed:
                recorder.not_checked(
                    "an iterator read inside a tf.function, since it is distributed or is older "
                    "than the profile"
                )
        return feed

    def ran(state: Any, _: Any, error: BaseException | None) -> None:
        traced, inputs, resource, feed, began, entered, (traced_until, booked_s, started) = state
        thread.running = False
        seconds = time.monotonic() - started
        waited, steps = totals[0].increase() if traced.stamped and totals else (0.0, 0)
        if feed:
            outcome = BATCH if steps else ENDED
            recorder.end(feed.loader, began, outcome, waited, max(steps, 1))
            feeds.thread.latest = feed
            note_error(feed.loader, error)
            feed.called(outcome, resource, steps)
        if error is None and traced.trains:
            feeds.trained()
        if error is None and recorder.in_training_thread:
            if traced.group and not traced.xla:  # which can never be compiled again
                traced.group.ran(seconds - waited)
            else:
                lost_s = compiled(traced, inputs, traced_until, seconds - waited)
                recorder.clock.compiled(max(0.0, lost_s - booked_s))
        if entered:
            recorder.loop.leave(UPDATE if traced.trains else FORWARD)

    def compiled(traced: Traced, inputs: Any, traced_until: float, seconds: float) -> float:
        if thread.call is None:  # a concrete function, called directly
            return 0.0
        function, began, traces_before = thread.call
        group, new_trace = traced.group, traced.group is None
        if group is None:
            group = traced.group = compiles.group(function.python_function, places.callers())
        is_new_shape = traced.meets_new_shapes(inputs)
        if new_trace and function.experimental_get_tracing_count() > traces_before:
            cause = "trace" if traces_before else "function"
            lost_s = _lost_s(group, traced_until - began, seconds, traced.xla)
        elif is_new_shape and not new_trace:
            cause, lost_s = "shape", _lost_s(group, 0.0, seconds, True)
        else:
            group.ran(seconds)
            return 0.0
        group.compiled(cause, _shapes_text(inputs), lost_s)
        return lost_s

    def gradient(*_: Any, **__: Any) -> bool | None:
        if not tf.executing_eagerly():
            return None
        if recorder.loop.inside or not recorder.in_training_thread:
            feeds.trained()
            return None
        recorder.trained(BACKWARD)
        return recorder.loop.inside or None

    hook.observe(tf.GradientTape, "gradient", gradient, lambda *_: recorder.loop.leave(BACKWARD))
    function = sys.modules[f"{_FUNCTIONS}.polymorphic_function"].Function
    concrete = sys.modules[f"{_FUNCTIONS}.concrete_function"].ConcreteFunction
    hook.replace(function, "_call", outermost(function._call))
    hook.observe(concrete, "_call_flat", running, ran)


def _shapes_text(inputs: Any) -> str:
    tensors = [each for each in inputs if each.dtype.name not in ("resource", "variant")]
    return " ".join(str(list(each.shape)) for each in tensors[:4])


def _lost_s(group: CompileCounter, tracing: float, running: float, xla: bool) -> float:
    """Returns the seconds lost. A first run also compiles, which only a later one can show."""
    if group.warm.count:
        return tracing + max(0.0, running - group.warm.value)
    return tracing + (running if xla else min(running, tracing))
