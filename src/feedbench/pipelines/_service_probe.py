"""Asks a service whether it is there. TensorFlow's own client would wait for ever."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from time import monotonic, sleep
from typing import Any

import grpc  # type: ignore[import-untyped]
from google.protobuf import empty_pb2, unknown_fields

from feedbench.errors import FeedbenchError
from feedbench.units import plural

PATIENCE_S = 10.0  # enough for a service that was started a moment ago
_ANSWER_S, _RETRY_S = 3.0, 0.2


def count_workers(address: str, fewest: int) -> int:
    """How many the dispatcher lists, once at least `fewest` of them answer."""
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
    listed = [name.decode() for worker in _first_field(reply) for name in _first_field(worker)]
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
    """The reply to a request with no fields, or None."""
    # A channel of its own, or gRPC would remember the last failure and not try again.
    with grpc.insecure_channel(address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        try:
            return channel.unary_unary(f"/tensorflow.data.{method}")(b"", timeout=_ANSWER_S)
        except grpc.RpcError:
            return None


def _first_field(message: bytes) -> list[bytes]:
    """TensorFlow ships no Python classes for these messages."""
    fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    return [field.data for field in fields if field.field_number == 1]
