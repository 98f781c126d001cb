"""Connects the ranks to rank 0 at the start, and tells them at the end how the run ended."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from time import monotonic, sleep
from typing import Any

from feedbench import frameworks
from feedbench.commands.compare.cluster import handshake, secret
from feedbench.commands.compare.cluster.launch import Launch
from feedbench.commands.compare.cluster.link import Link
from feedbench.commands.compare.cluster.messages import Closing
from feedbench.commands.compare.cluster.secret import Secret
from feedbench.commands.compare.cluster.team import Team, name_of
from feedbench.devices.peers import WITHOUT_WORKERS, host_and_port
from feedbench.errors import FeedbenchError, RankLost
from feedbench.machine import loopback

_RETRY_S = 0.1


@contextmanager
def joined(launch: Launch, timeout_s: float) -> Iterator[Team]:
    """Gives the Team once all have joined. However the block ends, the other ranks learn why."""
    os.environ["LOCAL_WORLD_SIZE"] = str(launch.local_world)  # by which builders share the cores
    if launch.framework == "tensorflow" and launch.is_on_one_host(launch.world):
        loopback.require_confinement(WITHOUT_WORKERS)
    shared = secret.take()
    store = _torchruns_store(launch, timeout_s) if launch.framework == "torch" else None
    team = (_report if launch.rank else _gather)(launch, shared, store, timeout_s)
    me, last = team.name(launch.rank), Closing()
    try:
        yield team
    except FeedbenchError as error:
        last = Closing(f"On {me}: {error}", is_bad_usage=True)
        raise
    except RankLost as lost:
        last = Closing(str(lost))
        raise
    except KeyboardInterrupt:
        last = Closing(f"{me} was interrupted")
        raise
    except BaseException as error:
        last = Closing(f"{me} was lost: it raised {error!r}")
        raise
    finally:
        team.close(last)


def _torchruns_store(launch: Launch, timeout_s: float) -> Any:
    frameworks.TORCH.require("A run under torchrun")
    import torch

    host, port = host_and_port(launch.addresses[0])
    # PyTorch's own socket would be on every interface, even for one host.
    own = _listener(launch, port).detach() if launch.has_own_store and not launch.rank else None
    try:
        return torch.distributed.TCPStore(
            host,
            port,
            is_master=own is not None,
            timeout=timedelta(seconds=timeout_s),
            master_listen_fd=own,
        )
    except RuntimeError as error:
        raise RankLost(f"rank 0's store did not answer in {timeout_s:g} s") from error


def _port_key(launch: Launch) -> str:
    return f"feedbench/{launch.attempt}/port"


def _gather(launch: Launch, shared: Secret, store: Any, timeout_s: float) -> Team:
    """Waits, on rank 0, for every other rank to connect."""
    arrival, deadline = threading.Event(), monotonic() + timeout_s
    hosts, links, unnamed = {0: socket.gethostname()}, dict[int, Link](), list[Link]()
    # It listens only until all have joined. Then a worker's port is free for TensorFlow's server.
    listener = _listener(launch, host_and_port(launch.addresses[0])[1] if store is None else 0)
    with closing(handshake.Acceptor(listener, shared)) as acceptor:
        if store is not None:
            store.set(_port_key(launch), str(listener.getsockname()[1]))
        while len(hosts) < launch.world and monotonic() < deadline:
            unnamed += [Link(*each, timeout_s, arrival) for each in acceptor.admitted(_RETRY_S)]
            for link in [each for each in unnamed if each.inbox]:
                match link.inbox.popleft():
                    case (int(rank), str(host)) if (
                        rank in range(launch.world) and rank not in hosts
                    ):
                        link.name, links[rank], hosts[rank] = name_of(rank, host), link, host
                        unnamed.remove(link)
    for link in unnamed:
        link.close(Closing("This rank is taken. Give each launch its own.", is_bad_usage=True))
    team = Team(launch, links, [hosts.get(rank, "") for rank in range(launch.world)], arrival)
    if absent := [str(rank) for rank in range(launch.world) if rank not in hosts]:
        cause = f"rank {', '.join(absent)} did not join in {timeout_s:g} s"
        if acceptor.last_refused:
            cause += f". A caller from {acceptor.last_refused} lacked the secret. {shared.advice}"
        team.close(Closing(cause))
        raise RankLost(cause)
    return team


def _listener(launch: Launch, port: int) -> socket.socket:
    # A host's own name may mean loopback to itself, so it cannot choose the interface.
    host = loopback.ADDRESS if launch.is_on_one_host(launch.world) else ""
    both = not host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both else socket.AF_INET
    try:
        return socket.create_server(
            (host, port), family=family, backlog=socket.SOMAXCONN, dualstack_ipv6=both
        )
    except OSError as error:
        raise FeedbenchError(
            f"Rank 0 cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another."
        ) from error


def _report(launch: Launch, shared: Secret, store: Any, timeout_s: float) -> Team:
    """Connects to rank 0, from any other rank."""
    (host, port), deadline = host_and_port(launch.addresses[0]), monotonic() + timeout_s
    at = loopback.ADDRESS if launch.is_on_one_host(launch.world) else host
    while True:
        try:
            with suppress(OSError, RuntimeError):
                if store is not None:
                    port = int(store.get(_port_key(launch)))
                connected, keys = handshake.call((at, port), shared, timeout_s)
                break
        except handshake.OtherSecret:
            raise FeedbenchError(
                f"Rank {launch.rank} has another secret than {name_of(0, host)}. {shared.advice}."
            ) from None
        if monotonic() >= deadline:
            raise RankLost(f"{name_of(0, host)} did not answer in {timeout_s:g} s")
        sleep(_RETRY_S)
    arrival, own_host = threading.Event(), socket.gethostname()
    link = Link(connected, keys, timeout_s, arrival)
    link.name = name_of(0, host)
    link.send((launch.rank, own_host))
    return Team(launch, {0: link}, [host] + [own_host] * (launch.world - 1), arrival)
