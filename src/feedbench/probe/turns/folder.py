"""The Folder is where a process reads its orders and saves its record."""

from __future__ import annotations

import json
import os
import sys
import time
from typing import Any

from .. import Stop, handlers
from ..limits import StopLimits
from . import END, ORDER, RECORD, Order, Record, Variant, training_loader

_POLL_S = 0.005


class Folder:
    def __init__(self, path: str) -> None:
        self.pid, self._path, self._limits = os.getpid(), path, StopLimits(path, None, 0)
        self.record = Record(backward_passes=0, loaders_seen=0, turns={}, steps=0, passes=0)

    def read(self, name: str) -> Any:
        with handlers.suppress(OSError), open(os.path.join(self._path, name)) as file:
            return json.load(file)
        return None

    def order(self, number: int) -> Order:
        """Waits for an order. It raises Stop if the script is told to end meanwhile."""
        while (words := self.read(ORDER.format(number))) is None:
            if self.says_to_end():
                raise Stop
            time.sleep(_POLL_S)
        return Order(Variant(*words[0]), *words[1:])

    def save(self) -> None:
        if sys.is_finalizing():
            return
        path = os.path.join(self._path, RECORD.format(self.pid))
        with handlers.suppress(OSError):
            with open(f"{path}.new", "w") as file:
                json.dump(self.record, file)
            os.replace(f"{path}.new", path)

    def says_to_end(self) -> bool:
        return os.path.exists(os.path.join(self._path, END))

    def end(self, step: int) -> None:
        """Raises Stop at a step that all ranks agree on."""
        if self._limits.reached(step, 0, 2 if training_loader.distributed() else 1):
            self.save()
            raise Stop
