"""A dispatcher and workers in this process, for this host alone, which its datasets share."""

import os
import threading
from typing import Any
from weakref import WeakValueDictionary

import tensorflow as tf

from feedbench.errors import FeedbenchError
from feedbench.machine import loopback

_service = tf.data.experimental.service
_DISPATCHER_TIMEOUT_MS = 20_000  # TensorFlow's is an hour
_WAY_ON = "Use datasets, or give datasets_service the address of a service that you have started."
_running: "WeakValueDictionary[int, Servers]" = WeakValueDictionary()
_starting = threading.Lock()
os.register_at_fork(after_in_child=_running.clear)  # a child has none of their threads


class Servers:
    """They stop when the last reference to this is gone."""

    def __init__(self, workers: int) -> None:
        # A list lets go of its last item first, so no worker outlives the dispatcher.
        self._servers: list[Any] = []
        with loopback.confined(_WAY_ON) as port:
            self._servers.append(_service.DispatchServer(_service.DispatcherConfig(port)))
        self.address = f"localhost:{port}"
        for _ in range(workers):
            with loopback.confined(_WAY_ON) as port:
                config = _service.WorkerConfig(
                    self.address, port=port, dispatcher_timeout_ms=_DISPATCHER_TIMEOUT_MS
                )
                self._servers.append(_service.WorkerServer(config))


def shared(workers: int) -> Servers:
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
