"""The memory that the script has freed and glibc still holds, early in the loop.

From outside the process, that looks like a leak.
"""

from __future__ import annotations

import functools
import time
from typing import Any, Callable

from . import handlers

SECTION = "freed"
BATCHES_WATCHED, READ_EVERY = 250, 10  # a reading walks the heap's free lists
_FIELDS, _FREE_FIELD = 10, 8  # of struct mallinfo2, where it is fordblks


@functools.lru_cache(maxsize=None)
def _mallinfo() -> Callable[[], Any] | None:
    try:
        import ctypes

        function = ctypes.CDLL(None).mallinfo2
    except (ImportError, AttributeError, OSError, TypeError) as error:  # not glibc 2.33 or later
        if handlers.raised(error):
            raise
        return None
    fields = [("sizes", ctypes.c_size_t * _FIELDS)]
    function.restype = type("Sizes", (ctypes.Structure,), {"_fields_": fields})
    return function


def add_reading(readings: list[tuple[float, int]]) -> None:
    mallinfo = _mallinfo()
    if mallinfo:
        readings.append((time.monotonic(), mallinfo().sizes[_FREE_FIELD]))
