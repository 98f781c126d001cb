"""Tests that listen. test_ports.py runs them on the first of two hosts, with no privilege."""

import os
import pickle
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from multiprocessing.connection import Connection

import pytest
from faults import wait_until
from network import HOSTS, HOSTS_V6

from feedbench.commands.compare.cluster import handshake, joining, launch, link, messages, secret
from feedbench.errors import FeedbenchError, RankLost
from feedbench.machine import loopback

# A socket stays in the network where it was made, and these were made on the second host.
SECOND_HOSTS = [socket.socket(fileno=int(each)) for each in os.environ["SOCKETS"].split()]
OURS, ANOTHER = (secret.Secret(key * 16, secret.VARIABLE) for key in (b"a", b"b"))
PORT = 2222


def answers_second_host(port):
    """At this host's IPv4 address, and at its IPv6 address."""

    def answers(family, host):
        SECOND_HOSTS.remove(caller := next(s for s in SECOND_HOSTS if s.family == family))
        with caller:
            caller.settimeout(30)
            return caller.connect_ex((host, port)) == 0

    return [answers(socket.AF_INET, HOSTS[0]), answers(socket.AF_INET6, HOSTS_V6[0])]


def call_when_there(host, port=PORT):
    def connected():
        with suppress(ConnectionRefusedError):
            return found.append(socket.create_connection((host, port))) or True

    found = []
    wait_until(connected)
    return found[0]


def as_grpc_listens(port):
    options = {"family": socket.AF_INET6, "dualstack_ipv6": True, "reuse_port": True}
    return socket.create_server(("", port), **options)


@pytest.fixture(autouse=True)
def own_secret(monkeypatch):
    monkeypatch.setattr(secret, "take", lambda: OURS)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "")  # which joining sets


def test_a_server_that_is_left_alone_answers_the_second_host():
    with as_grpc_listens(PORT):
        assert answers_second_host(PORT) == [True, True]


def test_a_confined_server_gets_no_call_from_the_second_host():
    with loopback.confined("") as port:
        server = as_grpc_listens(port)
        assert answers_second_host(port) == [True, True], "the guards take these"
        socket.create_connection(("127.0.0.1", port)).close()
    with server:
        assert answers_second_host(port) == [False, False]
        socket.create_connection(("::1", port)).close()
        assert [server.accept()[1][0] for _ in range(2)] == ["::ffff:127.0.0.1", "::1"]


def test_a_port_is_not_shared_with_a_server_that_is_there():
    refused = pytest.raises(FeedbenchError, match="Cannot reserve port 2222")
    with as_grpc_listens(PORT), refused, loopback.confined("", PORT):
        pass


def place(rank, hosts=HOSTS):
    addresses = (f"{hosts[0]}:{PORT}", f"{hosts[1]}:{PORT + 1}")
    return launch.Launch("tensorflow", rank, 2, 0, 1, addresses)


def lead(own, timeout_s=60):
    with joining.joined(own, timeout_s) as team:
        return team.hear([1])


def follow(own):
    with joining.joined(own, 60) as team:
        team.tell([0], "from rank 1")


def test_rank_0_of_one_host_is_on_loopback_whatever_the_hosts_name():
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(lead, place(0, HOSTS[:1] * 2))
        call_when_there("127.0.0.1").close()
        assert answers_second_host(PORT) == [False, False]
        follow(place(1, HOSTS[:1] * 2))
        assert heard.result() == ["from rank 1"]


def test_a_store_that_rank_0_starts_for_one_host_is_on_loopback(monkeypatch):
    given = {"RANK": 0, "LOCAL_RANK": 0, "WORLD_SIZE": 1, "LOCAL_WORLD_SIZE": 1}
    given |= {"MASTER_ADDR": HOSTS[0], "MASTER_PORT": PORT, "TORCHELASTIC_RUN_ID": "test"}
    given |= {"TORCHELASTIC_RESTART_COUNT": 0, "TORCHELASTIC_USE_AGENT_STORE": False}
    for name, value in given.items():
        monkeypatch.setenv(name, str(value))
    with joining.joined(launch.from_environment(multi_worker=False), 60):
        socket.create_connection(("127.0.0.1", PORT)).close()
        assert answers_second_host(PORT) == [False, False]


def test_callers_without_the_secret_neither_end_nor_hold_up_the_run():
    with ThreadPoolExecutor() as pool, ExitStack() as callers:
        heard = pool.submit(lead, place(0))
        call_when_there(HOSTS[0]).close()
        assert answers_second_host(PORT) == [True, True]
        says = [b""] * (handshake._MOST_WAITING + 5) + [b"GET / HTTP/1.1\r\n", bytes(1000)]
        for words in says:
            callers.enter_context(socket.create_connection((HOSTS[0], PORT))).sendall(words)
        with pytest.raises(FeedbenchError, match=r"another secret than rank 0 .* same FEEDBENCH_"):
            joining._report(place(1), ANOTHER, None, 60)
        follow(place(1))
        assert heard.result() == ["from rank 1"]


def test_rank_0_names_a_wrong_secret_when_a_rank_is_missing():
    with ThreadPoolExecutor() as pool:
        heard = pool.submit(lead, place(0), 10)
        with pytest.raises(FeedbenchError, match="another secret"):
            joining._report(place(1), ANOTHER, None, 60)
        with pytest.raises(RankLost, match=f"did not join .* from {HOSTS[0]} lacked the secret"):
            heard.result()


def test_a_rank_does_not_follow_what_only_returns_its_own_proof():
    def echo(listener):
        with listener.accept()[0] as caller:
            caller.sendall(handshake._GREETING + bytes(32))
            caller.sendall(caller.recv(64, socket.MSG_WAITALL)[32:])

    with socket.create_server(("127.0.0.1", 0)) as listener, ThreadPoolExecutor() as pool:
        pool.submit(echo, listener)
        with pytest.raises(handshake.OtherSecret):
            handshake.call(listener.getsockname(), OURS, 60)


@pytest.fixture
def linked():
    """Rank 0's Link, the other end of its connection, and how that end signs."""
    listener = socket.create_server(("127.0.0.1", 0))
    with closing(handshake.Acceptor(listener, OURS)) as acceptor, ThreadPoolExecutor() as pool:
        called = pool.submit(handshake.call, listener.getsockname(), OURS, 60)
        while not (admitted := list(acceptor.admitted(1))):
            assert not called.done()
    (connected, keys), leader = called.result(), link.Link(*admitted[0], 60, threading.Event())
    with closing(leader), Connection(connected.detach()) as end:
        yield leader, end, lambda number, data: link._signature(keys.sending, number, data) + data


@pytest.mark.parametrize("fault", ["altered", "repeated", "skipped", "unsigned", "pickled"])
def test_only_the_next_message_as_it_was_signed_is_taken(fault, linked):
    leader, end, signed = linked
    data = messages.encode("first")
    second = {
        "altered": signed(1, data).replace(b"first", b"other"),
        "repeated": signed(0, data),
        "skipped": signed(2, data),
        "unsigned": data,
        "pickled": signed(1, pickle.dumps("second")),
    }
    end.send_bytes(signed(0, data))
    end.send_bytes(second[fault])
    wait_until(lambda: leader.closing)
    assert list(leader.inbox) == ["first"] and "not feedbench's" in leader.closing.cause
