"""Users' workloads, which run in the command's own process and get in an interrupt's way."""

import time
from contextlib import suppress

import numpy as np

import feedbench as fb


def _wait():
    print("waiting", flush=True)
    time.sleep(600)


def swallows_it():
    with suppress(BaseException):
        _wait()
    time.sleep(600)


def meets_it_in_a_finalizer():
    type("Slow", (), {"__del__": lambda self: _wait()})()
    time.sleep(600)


def makes_it_another_error():
    try:
        _wait()
    except KeyboardInterrupt:
        raise ImportError("initialization failed") from None


def has_a_stuck_reader():
    def load(item):
        if item == 7:
            _wait()
        return np.zeros(3, np.float32)

    return fb.define_workload("stuck", list(range(40)), np.arange(40) % 2, load=load)
