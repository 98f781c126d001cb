"""A Patch changes something in the whole process, for as long as any thread needs that."""

import threading
from collections.abc import Callable
from contextlib import ExitStack


class Patch:
    """Calls `apply` as the first thread enters it, and undoes that as the last one leaves."""

    def __init__(self, apply: Callable[[ExitStack], None]) -> None:
        self._apply, self._undo = apply, ExitStack()
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._apply(self._undo)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                self._undo.close()
