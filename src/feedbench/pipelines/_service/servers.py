"""Starts a tf.data service in this process, or checks that one elsewhere answers."""

import os
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, sleep
from typing import Any
from weakref import WeakValueDictionary

import grpc  # type: ignore[import-untyped]
import tensorflow as tf

from feedbench import protos
from feedbench.errors import FeedbenchError
from feedbench.machine import loopback
from feedbench.units import plural

PATIENCE_S = 10.0  # enough for a service that was started a moment ago
_ANSWER_S, _RETRY_S = 3.0, 0.2
_service = tf.data.experimental.service
_DISPATCHER_TIMEOUT_MS = 20_000  # TensorFlow's is an hour
_WAY_ON = "Use datasets, or give datasets_service the address of a service that you have started."
# What is read of GetWorkersResponse, for which TensorFlow ships no class.
_WORKERS = protos.message_class(
    {"Workers": {"workers": (1, ["Worker"])}, "Worker": {"address": (1, "bytes")}}, "Workers"
)
_running: "WeakValueDictionary[int, Servers]" = WeakValueDictionary()
_starting = threading.Lock()
os.register_at_fork(after_in_child=_running.clear)  # a child has none of their threads


class Servers:
    """A dispatcher and workers for this host alone, which stop with the last reference to this."""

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


def shared_servers(workers: int) -> Servers:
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


def count_workers(address: str, fewest: int) -> int:
    """Returns how many workers a dispatcher lists, once at least `fewest` of them answer.

    TensorFlow's own client would wait for ever for a service that is not there.
    """
    deadline = monotonic() + PATIENCE_S
    while True:
        try:
            return _count_workers(address.removeprefix("grpc://"), fewest)
        except FeedbenchError:
            if monotonic() > deadline:
                raise
            sleep(_RETRY_S)


def _count_workers(address: str, fewest: int) -> int:
    reply = _ask(address, "DispatcherService/GetWorkers")
    if reply is None:
        raise FeedbenchError(
            f"No tf.data service dispatcher answered at {address} within {PATIENCE_S:g} s. "
            "Check the address, and that the dispatcher is running."
        )
    listed = [worker.address.decode() for worker in _WORKERS.FromString(reply).workers]
    if len(listed) < fewest:
        raise FeedbenchError(
            f"The dispatcher at {address} has {plural(len(listed), 'worker')} after "
            f"{PATIENCE_S:g} s, and needs {fewest}. Start workers with it as their "
            "dispatcher_address."
        )
    with ThreadPoolExecutor(len(listed)) as pool:
        replies = pool.map(lambda worker: _ask(worker, "WorkerService/GetWorkerTasks"), listed)
    if silent := [worker for worker, each in zip(listed, replies, strict=True) if each is None]:
        problem = (
            f"The dispatcher at {address} lists {plural(len(listed), 'worker')}, but nothing "
            f"answers at {', '.join(silent)}. A worker must be running, with a worker_address "
            "that this host can reach."
        )
        if len(listed) - len(silent) < fewest:
            raise FeedbenchError(problem)
        warnings.warn(problem, stacklevel=1)
    return len(listed)


def _ask(address: str, method: str) -> Any:
    """Returns the reply to a request with no fields, or None if there is none."""
    # A channel of its own, or gRPC would remember the last failure and not try again.
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        try:
            return channel.unary_unary(f"/tensorflow.data.{method}")(b"", timeout=_ANSWER_S)
        except grpc.RpcError:
            return None
