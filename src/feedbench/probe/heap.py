"""Reads how much freed memory glibc still holds, which looks like a leak from outside."""

from __future__ import annotations

import functools
import time
from typing import Any

from . import handlers

_FIELDS, _FREE_FIELD = 10, 8  # of struct mallinfo2, where it is fordblks


@functools.lru_cache(maxsize=None)
def _mallinfo() -> Any:
    with handlers.suppress(ImportError, AttributeError, OSError, TypeError):  # before glibc 2.33
        import ctypes

        function, fields = ctypes.CDLL(None).mallinfo2, [("sizes", ctypes.c_size_t * _FIELDS)]
        function.restype = type("Sizes", (ctypes.Structure,), {"_fields_": fields})
        return function


def read(readings: list[tuple[float, int]]) -> None:
    """Appends the moment and the freed bytes, where the C library tells them."""
    if mallinfo := _mallinfo():
        readings.append((time.monotonic(), mallinfo().sizes[_FREE_FIELD]))
