"""Tells of Keras's calls to a model, where its epochs end, and which batches it only evaluates.

The hooks of its back end see the steps of `fit`.
"""

from __future__ import annotations

import functools
import sys
import weakref
from typing import Any

from .hook import Hook
from .model.loop import FORWARD, UPDATE
from .places import caller_of
from .recorder import Recorder
from .tensorflow import models
from .tensorflow.feeds import feeds_of


def install(recorder: Recorder, hook: Hook) -> None:
    keras = sys.modules["keras"]
    if "keras.src.trainers.epoch_iterator" not in sys.modules:  # Keras 2
        return
    _watch_calls(recorder, hook, keras.Model)
    _watch_epochs(recorder, hook, keras)
    hook.observe(keras.optimizers.Optimizer, "__init__", lambda *_, **__: recorder.loop.sets_up())
    if keras.backend.backend() == "tensorflow":
        _watch_tensorflow(recorder, hook, keras.Model)


def _watch_calls(recorder: Recorder, hook: Hook, model: Any) -> None:
    """Watches a model's methods for one batch. Each returns numbers, so leaves no device busy."""

    def enter(kind: str, *_: Any, **__: Any) -> str | None:
        loop = recorder.loop
        if loop.inside or not recorder.may_step():
            return None
        if loop.enter(caller := caller_of(sys._getframe()), kind == UPDATE, ()):
            loop.describe(caller)
        return kind

    def leave(kind: str, _: Any, error: BaseException | None) -> None:
        if kind == UPDATE and error is None:
            _ensure_marked(recorder)
        recorder.loop.leave(kind)

    def predicts(*_: Any, **__: Any) -> str | None:
        # In training it is part of a step, as in a GAN. Otherwise it is a loop of its own.
        return enter(FORWARD) if recorder.loop.steps.marks else None

    hook.observe(model, "train_on_batch", functools.partial(enter, UPDATE), leave)
    for name in ("test_on_batch", "predict_on_batch"):
        hook.observe(model, name, functools.partial(enter, FORWARD), leave)
    hook.observe(model, "predict", predicts, leave)


def _ensure_marked(recorder: Recorder) -> None:
    """Notes an update that the back end's hook missed, as one in a step that PyTorch compiled."""
    if not recorder.clock.gap.marks:
        recorder.trained()


def _watch_epochs(recorder: Recorder, hook: Hook, keras: Any) -> None:
    callbacks, backend = keras.callbacks.CallbackList, keras.backend.backend()

    def epoch_ended(*_: Any, **__: Any) -> None:
        if (loader := recorder.clock.gap.loader) and loader.trained:
            loader.epoch_ended = True

    def evaluates(*_: Any, **__: Any) -> None:
        epoch_ended()
        if recorder.in_training_thread and recorder.loop.steps.marks:
            recorder.loop.steps.is_evaluating = True

    def evaluated(*_: Any, **__: Any) -> None:
        if (loader := recorder.clock.gap.loader) and not loader.trained:
            loader.evaluated = loader.batches

    def fits(self: Any, *_: Any, **__: Any) -> None:
        recorder.loop.sets_up()
        steps = getattr(self.model, "steps_per_execution", 1)
        if backend == "jax" and steps > 1:
            recorder.not_checked(f"single steps, since Keras gives JAX {steps} in each call")

    hook.observe(callbacks, "on_train_begin", fits)
    hook.observe(callbacks, "on_epoch_end", epoch_ended)
    hook.observe(keras.Model, "evaluate", evaluates)
    for name in ("on_test_batch_end", "on_predict_batch_end"):
        hook.observe(callbacks, name, evaluated)
    if backend == "torch":
        hook.observe(callbacks, "on_train_batch_end", lambda *_, **__: _ensure_marked(recorder))


def _watch_tensorflow(recorder: Recorder, hook: Hook, model: Any) -> None:
    tf, thread = sys.modules["tensorflow"], feeds_of(recorder).thread
    networks: Any = weakref.WeakSet()

    def epoch_ended(_: Any) -> None:
        if thread.latest:
            thread.latest.loader.epoch_ended = True
            thread.latest.epoch_ended()

    def called(self: Any, /, *args: Any, **__: Any) -> bool | None:
        if not models.is_heeded(recorder) or not tf.executing_eagerly():
            return None
        if self not in networks:
            # A model of augmenting or normalising layers has no matrix among its weights.
            if not self.built or not any(len(each.shape) > 1 for each in self.weights):
                return None
            networks.add(self)
        models.enter(recorder, caller_of(sys._getframe()), models.is_taped())
        return True

    # Every Keras 3 calls it after an epoch's last step, unless the data ran out, which is seen.
    trainer = sys.modules["keras.src.backend.tensorflow.trainer"]
    hook.observe(trainer.TFEpochIterator, "tf_sync", epoch_ended)
    hook.observe(model, "__call__", called, lambda *_: recorder.loop.leave())
