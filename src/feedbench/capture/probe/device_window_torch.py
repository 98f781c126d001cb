"""PyTorch's profiler, for the window."""

from __future__ import annotations

import os
import sys
from typing import Any

from . import device_window
from .hook import Hook
from .loader import Loader
from .recorder import Recorder


def install(recorder: Recorder, hook: Hook) -> None:
    torch = sys.modules["torch"]
    window = device_window.offer(recorder, hook, OfTorch(torch))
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


class OfTorch(device_window.Profiler):
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self._profile: Any = None
        self._started, self._folder = False, ""

    def uses_cuda(self) -> bool:
        return bool(self._torch.cuda.is_initialized())

    def prepare(self) -> None:
        profiler = self._torch.profiler
        self._profile = profiler.profile(activities=profiler.supported_activities())
        self._profile.prepare_trace()
        os.register_at_fork(after_in_child=self._forked)

    def _forked(self) -> None:
        """A loader's worker would go on recording, and nothing would ever stop it."""
        if self._started:
            self._torch.autograd._enable_record_function(False)

    def start(self, folder: str) -> None:
        self._profile.start_trace()
        self._started, self._folder = True, folder

    def stop(self, keep: bool) -> None:
        if not self._started:
            self.start("")  # there is no other way to undo `prepare_trace`
        profile, self._profile, self._started = self._profile, None, False
        profile.stop_trace()
        if keep:
            os.makedirs(self._folder, exist_ok=True)
            profile.export_chrome_trace(os.path.join(self._folder, "trace.json"))

    def mark(self, what: int | Loader) -> Any:
        name = f"ProfilerStep#{what}" if isinstance(what, int) else device_window.LOADER_MARK
        return self._torch.profiler.record_function(name)
