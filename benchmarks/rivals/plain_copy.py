"""The ceiling for a cache: each core copies a batch's bytes from it into one buffer of its own."""

import threading
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

import numpy as np

from rivals import CORES, Rival, decoded


def batches(work, piece, workers):
    """Copying by the image and by the batch differ, since memcpy has a way for each size."""
    shape = (work.batch_size, np.prod(work.model.input_shape))
    stored, own = decoded.images(work).reshape(-1), threading.local()
    sources = stored[: len(stored) - len(stored) % np.prod(shape)].reshape(-1, *shape)
    # NumPy would merge rows that adjoin into one copy.
    gap = 64 if piece == "image" else 0

    def copy(source):
        if not hasattr(own, "buffer"):
            own.buffer = np.empty((shape[0], shape[1] + gap), np.uint8)[:, : shape[1]]
        np.copyto(own.buffer, source)
        return {}

    pool, pending = ThreadPoolExecutor(workers), deque()
    for source in cycle(sources):
        pending.append(pool.submit(copy, source))
        if len(pending) > 2 * workers:
            yield pending.popleft().result()


RIVAL = Rival(
    "copy",
    batches,
    {"piece": ["batch", "image"], "workers": [CORES]},
    group="a plain memory copy",
    check=lambda *_: None,
)
