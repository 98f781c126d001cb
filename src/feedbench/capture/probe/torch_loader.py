"""Times the training loop's calls to a DataLoader."""

from __future__ import annotations

import sys
import weakref
from typing import Any

from . import places
from .clock import BATCH, ENDED, OPENED
from .hook import Hook
from .recorder import Recorder


def install(recorder: Recorder, hook: Hook) -> None:
    module = sys.modules["torch.utils.data.dataloader"]
    known: Any = weakref.WeakKeyDictionary()

    def opening(source: Any) -> Any:
        if source not in known:
            known[source] = recorder.loader("DataLoader", places.callers(), source, None)
        return known[source], recorder.begin(known[source])

    def opened(state: Any, iterator: Any, error: Any) -> None:
        if error is None:
            known[iterator] = state[0]
        recorder.end(*state, OPENED)

    def fetching(iterator: Any) -> Any:
        return known[iterator], recorder.begin(known[iterator])

    hook.observe(module.DataLoader, "__iter__", opening, opened)
    hook.observe(
        module._BaseDataLoaderIter,
        "__next__",
        fetching,
        lambda s, _, e: recorder.end(*s, ENDED if e else BATCH),
    )
