"""Tells where Keras ends an epoch, and which batches it only evaluates."""

from __future__ import annotations

import sys
from typing import Any

from ..hook import Hook
from ..recorder import Recorder
from .feeds import feeds_of


def install(recorder: Recorder, hook: Hook) -> None:
    trainer = sys.modules.get("keras.src.backend.tensorflow.trainer")
    if trainer is None:  # another backend, or Keras 2
        return
    thread = feeds_of(recorder).thread

    def epoch_ended(_: Any) -> None:
        if thread.latest:
            thread.latest.loader.epoch_ended = True
            thread.latest.epoch_ended()

    def evaluated(*_: Any, **__: Any) -> None:
        if thread.latest:
            thread.latest.loader.evaluated += thread.latest.latest_steps

    # Every Keras 3 calls it after an epoch's last step, unless the data ran out, which is seen.
    hook.observe(trainer.TFEpochIterator, "tf_sync", epoch_ended)
    for name in ("on_test_batch_end", "on_predict_batch_end"):
        hook.observe(sys.modules["keras"].callbacks.CallbackList, name, evaluated)
