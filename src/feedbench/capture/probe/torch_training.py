"""Tells which batches PyTorch trained on, and the process's rank."""

from __future__ import annotations

import sys
from typing import Any

from .hook import Hook
from .recorder import Recorder


def install(recorder: Recorder, hook: Hook) -> None:
    torch = sys.modules["torch"]

    def backward(*_: Any, **__: Any) -> None:
        if not is_compiling():
            recorder.trained()

    def joined(_: Any, __: Any, error: BaseException | None) -> None:
        if error is None:
            recorder.rank = torch.distributed.get_rank()
            recorder.world = torch.distributed.get_world_size()

    is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", bool)
    hook.observe(torch.autograd, "backward", backward)
    if torch.distributed.is_available():
        hook.observe(torch.distributed, "init_process_group", lambda *_, **__: True, joined)
