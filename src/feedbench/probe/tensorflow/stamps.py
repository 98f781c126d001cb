"""Times `next(iterator)` inside a tf.function, with operations that are added as it is traced.

Seeds in a tf.function come from a counter of random operations, which these leave alone. The totals
are in a table that is found by name, so the function captures nothing new and can still be saved.
"""

from __future__ import annotations

import contextlib
import functools
import sys
from typing import Any, Iterator

from .. import places
from ..hook import Hook
from ..recorder import Recorder

TABLE = "feedbench_waits"


@contextlib.contextmanager
def _on_host(tf: Any) -> Iterator[None]:
    ops = sys.modules["tensorflow.python.framework.ops"]  # the public name prints a deprecation
    with ops.colocate_with(None, ignore_existing=True), tf.device("/device:CPU:0"):
        yield


def _table(tf: Any) -> Any:
    kinds = {"key_dtype": tf.int64, "value_dtype": tf.float64}
    return tf.raw_ops.MutableHashTableV2(shared_name=TABLE, name=TABLE, **kinds)


class Totals:
    """Reads the seconds waited and the batches received, over all functions."""

    def __init__(self) -> None:
        tf = sys.modules["tensorflow"]
        self._find = sys.modules["tensorflow.python.ops.gen_lookup_ops"].lookup_table_find_v2
        with _on_host(tf):
            self._args = _table(tf), tf.constant([0, 1], tf.int64), tf.constant(0, tf.float64)
        self._latest = 0.0, 0.0
        self.increase()

    def increase(self) -> tuple[float, int]:
        before, self._latest = self._latest, self._find(*self._args).numpy().tolist()
        return self._latest[0] - before[0], round(self._latest[1] - before[1])


def install(recorder: Recorder, hook: Hook) -> None:
    tf = sys.modules["tensorflow"]
    owned = sys.modules["tensorflow.python.data.ops.iterator_ops"].OwnedIterator

    def start(iterator: Any) -> Any:
        if tf.executing_eagerly() or not tf.compat.v1.executing_eagerly_outside_functions():
            return None
        source = getattr(getattr(iterator, "_dataset", None), "_variant_tensor", None)
        opened_in_graph = source is not None and not hasattr(source, "_numpy")
        if "GPU" in iterator._iterator_resource.device:  # a stamp would wait for the device
            return None
        if opened_in_graph or _is_exported(tf) or _is_for_a_device():
            return None
        with _on_host(tf):
            began = tf.timestamp()
        ordered = contextlib.ExitStack()
        ordered.enter_context(tf.control_dependencies([began]))
        return began, ordered

    def finish(optional: bool, state: Any, result: Any, error: BaseException | None) -> None:
        began, ordered = state
        ordered.close()
        if error is not None:
            return
        flat = [result.has_value()] if optional else tf.nest.flatten(result, expand_composites=True)
        with _on_host(tf), tf.control_dependencies([each for each in flat if tf.is_tensor(each)]):
            gave = tf.cast(flat[0] if optional else tf.constant(1), tf.float64)
            more = tf.stack([tf.timestamp() - began, gave])
            at = {"table_handle": _table(tf), "keys": tf.constant([0, 1], tf.int64)}
            totals = tf.raw_ops.LookupTableFindV2(default_value=tf.constant(0, tf.float64), **at)
            tf.raw_ops.LookupTableInsertV2(values=totals + more, **at)

    # The wrappers take TensorFlow's module as their own, so AutoGraph leaves them alone.
    hook.observe(owned, "_next_internal", start, functools.partial(finish, False))
    hook.observe(owned, "get_next_as_optional", start, functools.partial(finish, True))


def _is_exported(tf: Any) -> bool:
    """Tells whether the function is being traced for a SavedModel or for XLA."""
    saving = sys.modules["tensorflow.python.saved_model.save_context"].in_save_context()
    control = sys.modules["tensorflow.python.ops.control_flow_util"]
    return bool(saving or control.GraphOrParentsInXlaContext(tf.compat.v1.get_default_graph()))


def _is_for_a_device() -> bool:
    """Tells whether a distributed iterator makes this read, as it does once for each replica."""
    stack = places.stack_of(sys._getframe())
    return any(module == "tensorflow.python.distribute.input_lib" for _, _, module, _ in stack)
