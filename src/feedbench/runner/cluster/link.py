"""A Link carries messages between rank 0 and one other rank, and knows when that rank is gone."""

import io
import pickle
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any

_PING_S = 1.0
_LARGEST_MESSAGE = 1 << 30
# A message comes from the network, so it may name these classes and nothing else.
_ALLOWED = {
    "numpy": {"dtype", "ndarray"},
    "numpy.core.multiarray": {"_reconstruct", "scalar"},
    "numpy._core.multiarray": {"_reconstruct", "scalar"},
    "feedbench.analysis.kernels": {"Breakdown"},
    "feedbench.analysis.problem": {"Problem"},
    "feedbench.analysis.timeline": {"Timeline"},
    "feedbench.devices.choice": {"DeviceSpec"},
    "feedbench.machine.gpu_watch": {"GpuSamples"},
    "feedbench.runner.children": {"Finished"},
    "feedbench.runner.cluster.link": {"Farewell"},
    "feedbench.runner.orders": {"Order"},
    "feedbench.runner.plan": {"EpochPlan"},
    "feedbench.runner.side_jobs": {"Profiled"},
    "feedbench.runner.timed_job": {"Timed"},
}


@dataclass(frozen=True)
class Farewell:
    """The last message. With no cause, the run is over and all is well."""

    cause: str | None = None
    is_bad_usage: bool = False
    is_loss: bool = False  # whether it went without a word


class Link:
    def __init__(
        self, connected: socket.socket, timeout_s: float, arrival: threading.Event
    ) -> None:
        """`arrival` is set whenever there is news."""
        self.name = "an unknown rank"
        self.inbox: deque[Any] = deque()
        self._farewell: Farewell | None = None
        self._timeout_s, self._arrival, self._heard = timeout_s, arrival, monotonic()
        self._closed, self._sending = threading.Event(), threading.Lock()
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._connection = connected, Connection(connected.dup().detach())
        for task in (self._read, self._ping):
            threading.Thread(target=task, name="feedbench-link", daemon=True).start()

    @property
    def farewell(self) -> Farewell | None:
        """Why the other end is gone, if it is."""
        if not self._farewell and monotonic() - self._heard > max(self._timeout_s, 3 * _PING_S):
            return self._loss(f"it was silent for {self._timeout_s:g} s")
        return self._farewell

    def send(self, message: object) -> None:
        self._send(pickle.dumps(message, protocol=4))

    def close(self, farewell: Farewell | None = None) -> None:
        self._closed.set()
        if farewell:
            self.send(farewell)
        with suppress(OSError):  # the other end closes in its turn, once it has read everything
            self._socket.shutdown(socket.SHUT_WR)

    def _loss(self, cause: str) -> Farewell:
        return Farewell(f"{self.name} was lost: {cause}", is_loss=True)

    def _send(self, message: bytes) -> None:
        with self._sending, suppress(OSError):  # the reader reports a broken link
            self._connection.send_bytes(message)

    def _ping(self) -> None:
        while not self._closed.wait(_PING_S):
            self._send(b"")

    def _read(self) -> None:
        while not self._farewell:
            try:
                received = self._connection.recv_bytes(_LARGEST_MESSAGE)
                self._heard = monotonic()
                if not received:
                    continue
                message = _Unpickler(io.BytesIO(received)).load()
            except (EOFError, OSError):
                message = self._loss("its connection closed")
            except Exception:
                message = self._loss("it sent what is not feedbench's")
            if isinstance(message, Farewell):
                self._farewell = message
            else:
                self.inbox.append(message)
            self._arrival.set()


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name not in _ALLOWED.get(module, ()):
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")
        return super().find_class(module, name)
