"""A Link carries messages between rank 0 and one other rank, and knows when that rank is gone.

Each message is signed along with its number, so none can be forged, repeated or left out.
"""

import hmac
import socket
import threading
from collections import deque
from contextlib import suppress
from itertools import count
from multiprocessing.connection import Connection
from time import monotonic
from typing import Any

from feedbench.commands.compare.cluster import messages
from feedbench.commands.compare.cluster.handshake import Keys
from feedbench.commands.compare.cluster.messages import Closing

_PING_S = 1.0
_LARGEST_MESSAGE = 1 << 30
_SIGNATURE_BYTES = 32


class Link:
    def __init__(
        self, connected: socket.socket, keys: Keys, timeout_s: float, arrival: threading.Event
    ) -> None:
        # `arrival` is set whenever there is news.
        self.name = "an unknown rank"
        self.inbox: deque[Any] = deque()
        self._closing: Closing | None = None
        self._keys, self._sent, self._received = keys, count(), count()
        self._timeout_s, self._arrival, self._heard = timeout_s, arrival, monotonic()
        self._closed, self._sending = threading.Event(), threading.Lock()
        connected.setblocking(True)
        connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket, self._connection = connected, Connection(connected.dup().detach())
        for task in (self._read, self._ping):
            threading.Thread(target=task, name="feedbench-link", daemon=True).start()

    @property
    def closing(self) -> Closing | None:
        """The reason why the other end is gone, or None while it is there."""
        if not self._closing and monotonic() - self._heard > max(self._timeout_s, 3 * _PING_S):
            return self._loss(f"it was silent for {self._timeout_s:g} s")
        return self._closing

    def send(self, message: object) -> None:
        self._send(messages.encode(message))

    def close(self, closing: Closing | None = None) -> None:
        self._closed.set()
        if closing:
            self.send(closing)
        with suppress(OSError):  # the other end closes in its turn, once it has read everything
            self._socket.shutdown(socket.SHUT_WR)

    def _loss(self, cause: str) -> Closing:
        return Closing(f"{self.name} was lost: {cause}", is_loss=True)

    def _send(self, data: bytes) -> None:
        with self._sending, suppress(OSError):  # the reader reports a broken link
            signature = _signature(self._keys.sending, next(self._sent), data)
            self._connection.send_bytes(signature + data)

    def _ping(self) -> None:
        while not self._closed.wait(_PING_S):
            self._send(b"")

    def _receive(self) -> bytes:
        signed = self._connection.recv_bytes(_LARGEST_MESSAGE)
        signature, data = signed[:_SIGNATURE_BYTES], signed[_SIGNATURE_BYTES:]
        due = _signature(self._keys.receiving, next(self._received), data)
        if not hmac.compare_digest(signature, due):
            raise ValueError
        self._heard = monotonic()
        return data

    def _read(self) -> None:
        while not self._closing:
            try:
                if not (data := self._receive()):
                    continue
                message = messages.decode(data)
            except (EOFError, OSError):
                message = self._loss("its connection closed")
            except Exception:
                message = self._loss("what came over its connection was altered or not feedbench's")
            if isinstance(message, Closing):
                self._closing = message
            else:
                self.inbox.append(message)
            self._arrival.set()


def _signature(key: bytes, number: int, data: bytes) -> bytes:
    return hmac.digest(key, number.to_bytes(8) + data, "sha256")
