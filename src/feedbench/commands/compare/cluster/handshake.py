"""Rank 0 and a caller each prove that they have the secret, before any message is read.

Rank 0 sends a random challenge. The caller answers with its own, and a proof over both. Only if
that is right does rank 0 send its proof, so a stranger learns nothing by calling. Both then have
Keys for this connection alone, and what was overheard on another is of no use.
"""

import hmac
import secrets
import selectors
import socket
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from feedbench.commands.compare.cluster.secret import Secret

_GREETING = b"feedbench link 1"
_SIZE = 32  # of a challenge, and of a proof
_MOST_WAITING = 128


class OtherSecret(Exception):
    """What answered as rank 0 does not have this rank's secret."""


@dataclass(frozen=True, repr=False)
class Keys:
    """The keys with which one end signs its messages, and checks the other's."""

    sending: bytes
    receiving: bytes


@dataclass
class _Caller:
    host: str
    challenge: bytes = field(default_factory=lambda: secrets.token_bytes(_SIZE))
    answer: bytes = b""


class Acceptor:
    """Does rank 0's side of each handshake. It waits for no caller, so none holds up another."""

    def __init__(self, listener: socket.socket, secret: Secret) -> None:
        self.last_refused: str | None = None  # the host that last gave a wrong proof
        self._listener, self._secret = listener, secret
        self._waiting: dict[socket.socket, _Caller] = {}
        self._selector = selectors.DefaultSelector()
        listener.setblocking(False)
        self._selector.register(listener, selectors.EVENT_READ)

    def admitted(self, timeout_s: float) -> Iterator[tuple[socket.socket, Keys]]:
        """Yields the connection and the keys of each caller that completes its proof now."""
        ready = {key.fileobj for key, _ in self._selector.select(timeout_s)}
        for connected in [each for each in self._waiting if each in ready]:
            try:
                keys = self._hear(connected)
            except OSError:
                self._release(connected).close()
            else:
                if keys:
                    yield self._release(connected), keys
        if self._listener in ready:
            with suppress(OSError):  # it has hung up already
                self._greet()

    def close(self) -> None:
        self._selector.close()
        for each in (*self._waiting, self._listener):
            each.close()

    def _greet(self) -> None:
        if len(self._waiting) >= _MOST_WAITING:
            # The oldest call of the host that has most. A real rank calls again.
            calls = Counter(each.host for each in self._waiting.values())
            oldest = max(self._waiting, key=lambda each: calls[self._waiting[each].host])
            self._release(oldest).close()
        connected, (host, *_) = self._listener.accept()
        connected.setblocking(False)
        caller = self._waiting[connected] = _Caller(host.removeprefix("::ffff:"))
        self._selector.register(connected, selectors.EVENT_READ)
        connected.sendall(_GREETING + caller.challenge)

    def _hear(self, connected: socket.socket) -> Keys | None:
        """Reads more of a caller's answer, and returns the keys once it is whole and right.

        It raises OSError for a caller that is to be dropped.
        """
        caller = self._waiting[connected]
        caller.answer += _some(connected, 2 * _SIZE - len(caller.answer))
        if len(caller.answer) < 2 * _SIZE:
            return None
        challenges, proof = caller.challenge + caller.answer[:_SIZE], caller.answer[_SIZE:]
        callers, own, from_caller, to_caller = _derived(self._secret, challenges)
        if not hmac.compare_digest(proof, callers):
            self.last_refused = caller.host
            connected.sendall(bytes(_SIZE))  # so that a real rank can tell its user why
            raise ConnectionRefusedError
        connected.sendall(own)
        return Keys(to_caller, from_caller)

    def _release(self, connected: socket.socket) -> socket.socket:
        self._selector.unregister(connected)
        del self._waiting[connected]
        return connected


def call(address: tuple[str, int], secret: Secret, timeout_s: float) -> tuple[socket.socket, Keys]:
    """Connects to rank 0 and does the handshake. It raises OSError if rank 0 is not there yet."""
    connected = socket.create_connection(address, timeout_s)
    try:
        if _whole(connected, len(_GREETING)) != _GREETING:
            raise ConnectionRefusedError
        challenges = _whole(connected, _SIZE) + secrets.token_bytes(_SIZE)
        own, leaders, to_leader, from_leader = _derived(secret, challenges)
        connected.sendall(challenges[_SIZE:] + own)
        if not hmac.compare_digest(_whole(connected, _SIZE), leaders):
            raise OtherSecret
    except BaseException:
        connected.close()
        raise
    return connected, Keys(to_leader, from_leader)


def _derived(secret: Secret, challenges: bytes) -> list[bytes]:
    uses = (b"caller's proof", b"rank 0's proof", b"caller's key", b"rank 0's key")
    return [hmac.digest(secret.key, challenges + use, "sha256") for use in uses]


def _some(connected: socket.socket, most: int) -> bytes:
    if not (received := connected.recv(most)):
        raise ConnectionResetError
    return received


def _whole(connected: socket.socket, size: int) -> bytes:
    received = b""
    while len(received) < size:
        received += _some(connected, size - len(received))
    return received
