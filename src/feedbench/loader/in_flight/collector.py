"""Pauses the garbage collector while samples are watched.

It runs other libraries' callbacks in whichever thread allocates. A watch would take those for the
sample's own code, and to stop watching from inside one can crash Python 3.11.
"""

import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_lock, _pauses, _was_on = threading.Lock(), 0, False


@contextmanager
def paused() -> Iterator[None]:
    global _pauses, _was_on
    with _lock:
        _pauses, _was_on = _pauses + 1, _was_on if _pauses else gc.isenabled()
        gc.disable()
    try:
        yield
    finally:
        with _lock:
            _pauses -= 1
            if _was_on and not _pauses:
                gc.enable()
