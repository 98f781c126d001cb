"""Runs TensorFlow's profiler for the device window."""

from __future__ import annotations

import os
import sys
from typing import Any

from .. import device_window
from ..hook import Hook
from ..loader import Loader
from ..recorder import Recorder

_PYTHON = "tensorflow.python."
_FOREIGN = ("DataLoader", "DALI")


def install(recorder: Recorder, hook: Hook) -> None:
    sessions = sys.modules[_PYTHON + "profiler.profiler_v2"]
    window = device_window.offer(
        recorder, hook, TensorFlowWindowProfiler(sessions._pywrap_profiler)
    )
    if sessions._profiler is not None:
        window.give_way()
    # Their own hook: the script's profiler must find the way clear even after a failure.
    watching = recorder.hook("the script's profiler")
    watching.observe(sessions._pywrap_profiler, "ProfilerSession", window.give_way)


class TensorFlowWindowProfiler(device_window.WindowProfiler):
    """Profiles in a session of its own, since `tf.profiler.experimental.start` would take the place
    of the script's.
    """

    takes_any_gpu = True

    def __init__(self, native: Any) -> None:
        self._new_session = native.ProfilerSession
        self._session: Any = None

    def uses_cuda(self) -> bool:
        return any("GPU:" in name for name in _devices())

    def unknown(self) -> str | None:
        if _devices() or not os.path.exists("/dev/nvidiactl"):
            return None
        return "TensorFlow's devices are known only where it executes eagerly, not in a Session"

    def prepare(self) -> None:
        self._new_session().start("", {})  # loads CUPTI, and ends when it is dropped

    def start(self, folder: str) -> None:
        self._session = self._new_session()
        self._session.start(folder, {})

    def stop(self, keep: bool, detach: bool) -> None:
        session, self._session = self._session, None
        if keep:
            session.export_to_tb()

    def mark(self, what: int | Loader) -> Any:
        trace = sys.modules[_PYTHON + "profiler.trace"].Trace
        if isinstance(what, int):
            return trace("train", step_num=what, _r=1)
        # A call for TensorFlow's own input may also train, and the trace has those waits anyway.
        return trace(device_window.LOADER_MARK) if what.kind.startswith(_FOREIGN) else None


def _devices() -> list[str]:
    """Returns the devices of the eager context, if any. Asking TensorFlow would make one."""
    context = sys.modules[_PYTHON + "eager.context"].context_safe()
    return getattr(context, "_context_devices", None) or []
