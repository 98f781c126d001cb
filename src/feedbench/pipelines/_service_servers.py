"""A dispatcher and workers in this process, which the datasets that need them share."""

import functools
import os
import threading
import warnings
from typing import Any
from weakref import WeakValueDictionary

import tensorflow as tf

from feedbench.errors import FeedbenchError
from feedbench.pipelines._service import NOTICE

_service = tf.data.experimental.service
_DISPATCHER_TIMEOUT_MS = 20_000  # TensorFlow's is an hour
_running: "WeakValueDictionary[int, Servers]" = WeakValueDictionary()
_starting = threading.Lock()
os.register_at_fork(after_in_child=_running.clear)  # a child has none of their threads


class Servers:
    """They stop when the last reference to this is gone."""

    def __init__(self, workers: int) -> None:
        # A list lets go of its last item first, so no worker outlives the dispatcher.
        self._servers: list[Any] = [_service.DispatchServer()]
        self.address: str = self._servers[0].target.removeprefix("grpc://")
        config = _service.WorkerConfig(self.address, dispatcher_timeout_ms=_DISPATCHER_TIMEOUT_MS)
        self._servers += [_service.WorkerServer(config) for _ in range(workers)]


def shared(workers: int) -> Servers:
    _give_notice()
    with _starting:
        if (servers := _running.get(workers)) is None:
            try:
                servers = _running[workers] = Servers(workers)
            except (tf.errors.OpError, RuntimeError) as error:
                raise FeedbenchError(
                    f"Cannot start a tf.data service: {error}. It needs a loopback interface, "
                    "and localhost in no_proxy if a proxy is set."
                ) from error
        return servers


@functools.cache
def _give_notice() -> None:
    warnings.warn(NOTICE, stacklevel=1)
