"""Notes what the script can tell of a DataLoader's cost: who runs it, and what its batches hold."""

from __future__ import annotations

import itertools
import sys
import threading
import time
from typing import Any

from .. import places, scheduler
from ..data import samples
from ..facts.costs import SourceFacts
from ..loader import Loader
from .ways import WaysTally

_PARTS_COUNTED = 4096
_SHARDED = ("datasets", "webdataset")


class Source:
    def __init__(self, loader: Loader, source: Any) -> None:
        self.loader = loader
        loader.stages = self.stages = WaysTally()
        modules = {module for _, _, module, _ in places.stack_of(sys._getframe())}
        self._facts: SourceFacts = {
            "loader": loader.number,
            "is_trainers": "transformers.trainer" in modules,
            "library": _library(source.dataset),
            "in_order": getattr(source, "in_order", True) is not False,
            "pins": bool(source.pin_memory and loader.facts["workers"]),
            "dtypes": {},
            "taken_at": None,
            "parts": 0,
            "stages": {},
        }

    def gave(self, batch: Any) -> None:
        parts = list(itertools.islice(samples.parts(batch), _PARTS_COUNTED))
        dtypes: dict[str, tuple[int, int]] = {}
        for part in parts:
            is_array = not issubclass(type(part), (str, bytes, int, float, list, tuple))
            if is_array and (size := samples.size_of(part)) and hasattr(type(part), "dtype"):
                name = str(part.dtype).replace("torch.", "")[:32]
                each = part.element_size() if hasattr(part, "element_size") else part.itemsize
                dtypes[name] = dtypes.get(name, (0, 0))[0] + size, each
        self._facts["dtypes"], self._facts["parts"] = dtypes, len(parts)
        self._facts["taken_at"] = places.caller()

    def record(self) -> SourceFacts:
        return {**self._facts, "stages": self.stages.by_stage.copy()}


def _library(dataset: Any) -> str:
    for _ in range(4):  # wrappers, such as Accelerate's
        for kind in type(dataset).__mro__:
            if (library := str(kind.__module__).partition(".")[0]) in _SHARDED:
                return library
        dataset = getattr(dataset, "__dict__", {}).get("dataset")
    return ""


class Pinning:
    """Adds up the CPU time of the threads that receive batches from workers and pin them."""

    def __init__(self) -> None:
        self._ended_s = 0.0
        self._running: set[int] = set()

    def starts(self, *_: Any, **__: Any) -> int:
        self._running.add(thread := threading.get_native_id())
        return thread

    def ends(self, thread: int, *_: Any) -> None:
        self._running.discard(thread)
        self._ended_s += time.thread_time()

    def seconds(self) -> float:
        return self._ended_s + sum(scheduler.times(each)[0] for each in self._running.copy())
