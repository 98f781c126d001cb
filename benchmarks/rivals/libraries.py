"""Imported on first use, so that a form holds only its own libraries in memory.

Each keeps to one thread, since the loader supplies the parallelism.
"""

import warnings
from functools import cache


@cache
def opencv():
    import cv2

    cv2.setNumThreads(0)
    return cv2


@cache
def pytorch():
    import torch

    torch.set_num_threads(1)
    warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
    return torch


@cache
def spdl_io():
    import spdl.io

    return spdl.io
