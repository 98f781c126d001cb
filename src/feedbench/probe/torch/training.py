"""Tells which batches PyTorch trained on, and the process's rank."""

from __future__ import annotations

import itertools
import sys
from typing import Any

from ..hook import Hook
from ..recorder import Recorder

_MARKS_TO_FIND_RANK = 8


def install(recorder: Recorder, hook: Hook) -> None:
    torch = sys.modules["torch"]
    distributed = torch.distributed if torch.distributed.is_available() else None

    marks = itertools.count()

    def trained(*_: Any, **__: Any) -> None:
        recorder.trained()
        if next(marks) < _MARKS_TO_FIND_RANK:  # a device mesh makes its group by another route
            find_rank()

    def find_rank(*_: Any) -> None:
        if distributed and distributed.is_initialized():
            recorder.rank, recorder.world = distributed.get_rank(), distributed.get_world_size()

    def stepped(optimizer: Any) -> None:
        # Dynamo traces this function with a compiled optimizer, and must find nothing in it.
        if not is_compiling():
            hook.call(trained)
        after_step(optimizer)

    hook.observe(torch.autograd, "backward", trained)
    # `autograd.grad` also serves validation, of forces or attacks, so it is the update that counts.
    is_compiling: Any = getattr(getattr(torch, "compiler", None), "is_compiling", None)
    after_step: Any = getattr(torch.optim.Optimizer, "_optimizer_step_code", None)
    if is_compiling and after_step:
        hook.replace(torch.optim.Optimizer, "_optimizer_step_code", stepped)
    if distributed:
        hook.observe(distributed, "init_process_group", lambda *_, **__: True, find_rank)
        find_rank()
