"""Ties a Python object's life to a graph's use of a tensor.

`Dataset.from_generator` could do that, but under Python 3.11 it fixes malloc's mmap threshold at
128 kB for the whole process, which halves the speed at which images are decoded.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from feedbench.workloads.on_host import aligned_bytes


class _Array(np.ndarray[Any, Any]):
    kept: object


def keeping(kept: object) -> Any:
    """A uint8 tensor that holds a reference to `kept`, until TensorFlow frees its memory."""
    array = aligned_bytes(1).view(_Array)
    array.kept = kept
    return tf.experimental.dlpack.from_dlpack(array.__dlpack__())
