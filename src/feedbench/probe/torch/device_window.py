"""Runs PyTorch's profiler for the device window."""

from __future__ import annotations

import contextlib
import os
import sys
import time
from typing import Any, Iterator

from .. import device_window
from ..hook import Hook
from ..loader import Loader
from ..recorder import Recorder

_TEARDOWN = "TEARDOWN_CUPTI"  # unless it is 1, CUPTI stays attached and slows every later launch
_VARIABLES = (_TEARDOWN, "DISABLE_CUPTI_LAZY_REINIT")
_DETACHING_CALLS, _DETACHING_PAUSE_S = 10, 0.02
_GRAPHS = "the script uses CUDA graphs, which the profiler can crash"


def install(recorder: Recorder, hook: Hook) -> None:
    torch = sys.modules["torch"]
    window = device_window.offer(recorder, hook, TorchWindowProfiler(torch))
    if torch.autograd._profiler_enabled():
        window.give_way()
    # Their own hook: the script's profiler must find the way clear even after a failure.
    watching = recorder.hook("the script's profiler")
    profilers = torch.autograd.profiler
    watching.observe(torch.profiler.profile, "__init__", window.give_way)
    watching.observe(profilers.profile, "_prepare_trace", window.give_way)
    legacy = getattr(getattr(torch.autograd, "profiler_legacy", None), "profile", None)
    for other in filter(None, (profilers.emit_nvtx, getattr(profilers, "emit_itt", None), legacy)):
        watching.observe(other, "__enter__", window.give_way)
    for name in ("capture_begin", "replay"):  # a graph may be older than the probe
        watching.observe(torch.cuda.CUDAGraph, name, lambda *_, **__: window.rule_out(_GRAPHS))


@contextlib.contextmanager
def _variables_restored() -> Iterator[None]:
    before = {name: os.environ.get(name) for name in _VARIABLES}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            elif os.environ.get(name) != value:
                os.environ[name] = value


class TorchWindowProfiler(device_window.WindowProfiler):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._profile: Any = None
        self._started, self._folder = False, ""

    def uses_cuda(self) -> bool:
        return bool(self._torch.cuda.is_initialized())

    def prepare(self) -> None:
        profiler = self._torch.profiler
        self._profile = profiler.profile(activities=profiler.supported_activities())
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._forked)
        self._profile.prepare_trace()

    def _forked(self) -> None:
        # A loader's worker would go on recording, and nothing would ever stop it.
        if self._started:
            self._torch.autograd._enable_record_function(False)

    def start(self, folder: str) -> None:
        with _variables_restored():  # it sets them if Inductor's configuration allows CUDA graphs
            self._profile.start_trace()
        self._started, self._folder = True, folder

    def stop(self, keep: bool, detach: bool) -> None:
        if not self._started:
            self.start("")  # there is no other way to undo `prepare_trace`
        profile, self._profile, self._started = self._profile, None, False
        # Or else it would first synchronise the current device, and not stop if that raised.
        profile.profiler.use_device, profile.profiler.use_cuda = None, False
        with _variables_restored():
            try:
                self._synchronise()
                if detach:  # only now, since Kineto also reads it as it prepares a trace
                    os.environ.setdefault(_TEARDOWN, "1")
            finally:
                profile.stop_trace()
            if os.environ.get(_TEARDOWN) == "1":
                self._let_cupti_detach()
        if keep:
            os.makedirs(self._folder, exist_ok=True)
            profile.export_chrome_trace(os.path.join(self._folder, "trace.json"))

    def _synchronise(self) -> bool:
        """Waits for the devices in use, and tells whether any is. On another it would open a
        context.
        """
        torch = self._torch
        devices = [
            n for n in range(torch.cuda.device_count()) if torch._C._cuda_hasPrimaryContext(n)
        ]
        for device in devices:
            torch.cuda.synchronize(device)
        return bool(devices)

    def _let_cupti_detach(self) -> None:
        """Calls CUDA a few times, since a thread of Kineto's waits to detach within such a call.
        That should not be a call of the script's, and the script may never make one.
        """
        for _ in range(_DETACHING_CALLS):
            if self._synchronise():
                time.sleep(_DETACHING_PAUSE_S)

    def mark(self, what: int | Loader) -> Any:
        name = f"ProfilerStep#{what}" if isinstance(what, int) else device_window.LOADER_MARK
        return self._torch.profiler.record_function(name)
