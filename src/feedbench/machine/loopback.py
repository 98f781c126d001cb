"""Keeps servers that are meant for this host out of other hosts' reach, with no privilege.

TensorFlow binds each of its servers to every interface, and has no setting for that. So once one
has started, its socket is tied to the loopback interface. Until then, **guards** hold its port on
each outward address, and accept nobody: Linux gives a connection to a socket on one address before
a socket on all of them, and resets it when that socket closes.
"""

import ipaddress
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import psutil

from feedbench.errors import FeedbenchError

ADDRESS = "127.0.0.1"
_INTERFACE = "lo0" if sys.platform == "darwin" else "lo"
# Linux's numbers, which not every Python has names for.
_IP_FREEBIND, _SO_BINDTODEVICE = 15, 25


def hold_collectives() -> None:
    """Keeps Gloo and NCCL on the loopback interface. Each would listen on an outward one."""
    os.environ.update(GLOO_SOCKET_IFNAME=_INTERFACE, NCCL_SOCKET_IFNAME=_INTERFACE)


def require_confinement(way_on: str) -> None:
    """Raises an error that ends in `way_on` if servers cannot be confined on this system."""
    problem = "TensorFlow's servers ask for no password, and cannot be kept from other hosts here"
    if sys.platform != "linux":
        raise FeedbenchError(f"{problem}: that needs Linux. {way_on}")
    try:
        with socket.socket() as trial:
            _tie(trial)
        psutil.Process().net_connections("tcp")
    except (OSError, psutil.Error) as error:
        raise FeedbenchError(
            f"{problem}: that needs Linux 5.7 or later, and /proc ({error}). {way_on}"
        ) from error


@contextmanager
def confined(way_on: str, port: int = 0) -> Iterator[int]:
    """Gives `port`, or a free one. The server that the block starts there is this host's alone.

    It must bind with SO_REUSEPORT, as gRPC does.
    """
    require_confinement(way_on)
    with ExitStack() as held:
        try:
            reserved = held.enter_context(socket.socket())
            reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            reserved.bind(("", port))  # it never listens, and fails if anything else does
            port = reserved.getsockname()[1]
            for family, address in _outward_addresses(port):
                _guard(held.enter_context(socket.socket(family)), address)
        except OSError as error:
            raise FeedbenchError(
                f"Cannot reserve port {port} for TensorFlow's server: {error.strerror}. {way_on}"
            ) from error
        try:
            yield port
        finally:
            tied = _tie_listeners(port)
    if not tied:
        raise FeedbenchError(f"Cannot find TensorFlow's server on port {port} in /proc. {way_on}")


def _outward_addresses(port: int) -> Iterator[tuple[int, tuple[str | int, ...]]]:
    for interface, addresses in psutil.net_if_addrs().items():
        for family, address, *_ in addresses:
            host = address.partition("%")[0]
            if family == socket.AF_INET and not ipaddress.ip_address(host).is_loopback:
                yield family, (host, port)
            elif family == socket.AF_INET6 and not ipaddress.ip_address(host).is_loopback:
                yield family, (host, port, 0, socket.if_nametoindex(interface))


def _guard(guard: socket.socket, address: tuple[str | int, ...]) -> None:
    guard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    guard.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
    guard.setsockopt(socket.IPPROTO_IP, _IP_FREEBIND, 1)  # its interface may not be up yet
    guard.bind(address)
    guard.listen()


def _tie_listeners(port: int) -> int:
    """Ties to loopback this process's sockets that listen on `port` everywhere, and counts them."""
    found = [
        each
        for each in psutil.Process().net_connections("tcp")
        if each.status == psutil.CONN_LISTEN and each.laddr in (("0.0.0.0", port), ("::", port))
    ]
    for each in found:
        with socket.fromfd(each.fd, each.family, each.type) as listener:
            _tie(listener)
    return len(found)


def _tie(own: socket.socket) -> None:
    own.setsockopt(socket.SOL_SOCKET, _SO_BINDTODEVICE, _INTERFACE.encode())
