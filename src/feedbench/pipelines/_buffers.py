"""Memory for batches, used again once nothing refers to it. New pages cost more than a crop."""

import time
import weakref
from collections import deque

import numpy as np

from feedbench.data.source import Array
from feedbench.workloads.on_host import aligned_bytes

_WORTH_A_WAIT_BYTES, _WAITS, _WAIT_S = 10_000_000, 10, 0.0002


class Buffers:
    def __init__(self, most_spare: int) -> None:
        self._spare: deque[Array] = deque(maxlen=most_spare)

    def __reduce__(self) -> tuple[type, tuple[int | None]]:
        return Buffers, (self._spare.maxlen,)

    def lend(self, size: int) -> Array:
        # A loop lets go of one batch just after it takes the next, which is when this is called.
        for _ in range(_WAITS if size >= _WORTH_A_WAIT_BYTES else 0):
            if not self._spare:
                time.sleep(_WAIT_S)
        try:
            memory = self._spare.pop()
        except IndexError:
            memory = aligned_bytes(size)
        if len(memory) < size:
            memory = aligned_bytes(size)
        # Through a memoryview, so that every view and tensor of the batch keeps this array alive.
        lent = np.frombuffer(memory.data, np.uint8, size)
        weakref.finalize(lent, self._spare.append, memory).atexit = False
        return lent
