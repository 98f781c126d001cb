"""How the ranks find rank 0 at the start, and take their leave at the end."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from time import monotonic, sleep
from typing import Any

from feedbench import frameworks
from feedbench.devices.peers import host_and_port, is_loopback
from feedbench.errors import FeedbenchError, RankLost
from feedbench.runner.cluster.launch import Launch
from feedbench.runner.cluster.link import Farewell, Link
from feedbench.runner.cluster.team import Team, name_of

_RETRY_S = 0.1


@contextmanager
def joined(launch: Launch, timeout_s: float) -> Iterator[Team]:
    """However this ends, the other ranks learn why."""
    os.environ["LOCAL_WORLD_SIZE"] = str(launch.local_world)  # by which builders share the cores
    store = _torchruns_store(timeout_s) if launch.framework == "torch" else None
    team = (_report if launch.rank else _gather)(launch, store, timeout_s)
    me, farewell = team.name(launch.rank), Farewell()
    try:
        yield team
    except FeedbenchError as error:
        farewell = Farewell(f"On {me}: {error}", is_bad_usage=True)
        raise
    except RankLost as lost:
        farewell = Farewell(str(lost))
        raise
    except KeyboardInterrupt:
        farewell = Farewell(f"{me} was interrupted")
        raise
    except BaseException as error:
        farewell = Farewell(f"{me} was lost: it raised {error!r}")
        raise
    finally:
        team.disband(farewell)


def _torchruns_store(timeout_s: float) -> Any:
    frameworks.TORCH.require("A run under torchrun")
    import torch

    try:
        return next(torch.distributed.rendezvous("env://", timeout=timedelta(seconds=timeout_s)))[0]
    except RuntimeError as error:
        raise RankLost(f"rank 0's store did not answer in {timeout_s:g} s") from error


def _port_key(launch: Launch) -> str:
    return f"feedbench/{launch.attempt}/port"


def _gather(launch: Launch, store: Any, timeout_s: float) -> Team:
    arrival, deadline = threading.Event(), monotonic() + timeout_s
    hosts, links, strangers = {0: socket.gethostname()}, dict[int, Link](), list[Link]()
    # It listens only until all have joined. Then a worker's port is free for TensorFlow's server.
    with _listener(launch, any_port=store is not None) as listener:
        if store is not None:
            store.set(_port_key(launch), str(listener.getsockname()[1]))
        while len(hosts) < launch.world and monotonic() < deadline:
            with suppress(TimeoutError):
                strangers.append(Link(listener.accept()[0], timeout_s, arrival))
            for link in [each for each in strangers if each.inbox]:
                match link.inbox.popleft():
                    case (int(rank), str(host)) if (
                        rank in range(launch.world) and rank not in hosts
                    ):
                        link.name, links[rank], hosts[rank] = name_of(rank, host), link, host
                        strangers.remove(link)
    for link in strangers:
        link.close(Farewell("This rank is taken. Give each launch its own.", is_bad_usage=True))
    team = Team(launch, links, [hosts.get(rank, "") for rank in range(launch.world)], arrival)
    if absent := [str(rank) for rank in range(launch.world) if rank not in hosts]:
        cause = f"rank {', '.join(absent)} did not join in {timeout_s:g} s"
        team.disband(Farewell(cause))
        raise RankLost(cause)
    return team


def _listener(launch: Launch, *, any_port: bool) -> socket.socket:
    host, port = host_and_port(launch.addresses[0])
    port, both = 0 if any_port else port, socket.has_dualstack_ipv6() and not is_loopback(host)
    family = socket.AF_INET6 if both or ":" in host else socket.AF_INET
    try:
        # A host's own name may mean loopback to itself, so it cannot choose the interface.
        address = (host if is_loopback(host) else "", port)
        listener = socket.create_server(address, family=family, dualstack_ipv6=both)
    except OSError as error:
        raise FeedbenchError(
            f"Rank 0 cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another."
        ) from error
    listener.settimeout(_RETRY_S)
    return listener


def _report(launch: Launch, store: Any, timeout_s: float) -> Team:
    (host, port), deadline = host_and_port(launch.addresses[0]), monotonic() + timeout_s
    while True:
        with suppress(OSError, RuntimeError):
            if store is not None:
                port = int(store.get(_port_key(launch)))
            connected = socket.create_connection((host, port), timeout_s)
            break
        if monotonic() >= deadline:
            raise RankLost(f"{name_of(0, host)} did not answer in {timeout_s:g} s")
        sleep(_RETRY_S)
    arrival, own_host = threading.Event(), socket.gethostname()
    link = Link(connected, timeout_s, arrival)
    link.name = name_of(0, host)
    link.send((launch.rank, own_host))
    return Team(launch, {0: link}, [host] + [own_host] * (launch.world - 1), arrival)
