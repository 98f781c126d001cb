"""Who can reach feedbench's servers, and what ranks accept. What listens is in port_checks.py."""

import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec
import numpy as np
import pytest
from faults import PATIENCE_S
from network import two_hosts
from paths import SUPPORT

from feedbench.commands.compare.checks import Problem
from feedbench.commands.compare.cluster import joining, launch, messages, secret
from feedbench.commands.compare.jobs.side import Profiled
from feedbench.errors import FeedbenchError
from feedbench.jobs.runner import Finished, job_environment
from feedbench.machine.gpu_watch import GpuSamples
from feedbench.traces.kernels import Breakdown

WITHOUT_PRIVILEGE = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
MAKE_SOCKETS = """
import socket
made = [socket.socket(family) for family in (socket.AF_INET, socket.AF_INET6) * 8]
socket.send_fds(socket.socket(fileno=0), [b"."], [each.fileno() for each in made])
"""


def test_servers_and_links_as_a_second_host_finds_them(tmp_path):
    own, theirs = socket.socketpair()
    with two_hosts() as (first, second), own, theirs:
        subprocess.run([*second, sys.executable, "-c", MAKE_SOCKETS], stdin=theirs, check=True)
        sockets = socket.recv_fds(own, 1, 16)[1]
        options = ["port_checks.py", "-p", "no:cacheprovider", f"--basetemp={tmp_path}"]
        ran = subprocess.run(
            [*first, *WITHOUT_PRIVILEGE, sys.executable, "-m", "pytest", *options],
            cwd=SUPPORT,
            env=os.environ | {"SOCKETS": " ".join(map(str, sockets))},
            pass_fds=sockets,
            capture_output=True,
            text=True,
            timeout=PATIENCE_S,
        )
        for each in sockets:
            os.close(each)
    assert ran.returncode == 0, ran.stdout + ran.stderr


def test_workers_on_one_host_are_refused_where_they_would_be_open(monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "")  # which joining sets
    monkeypatch.setattr(joining, "_gather", None)
    place = launch.Launch("tensorflow", 0, 2, 0, 2, ("localhost:2222", "localhost:2223"))
    with monkeypatch.context() as elsewhere, pytest.raises(FeedbenchError) as refusal:
        elsewhere.setattr(sys, "platform", "darwin")
        joining.joined(place, 1).__enter__()
    assert "needs Linux. On one host, --gpus N needs no server" in str(refusal.value)


@pytest.fixture
def secret_file(tmp_path, monkeypatch):
    monkeypatch.delenv(secret.VARIABLE, raising=False)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    return tmp_path / "feedbench" / "secret"


def test_ranks_that_start_together_make_one_private_secret(secret_file):
    with ThreadPoolExecutor(8) as pool:
        (key,) = set(pool.map(lambda _: secret.take().key, range(8)))
    assert list(secret_file.parent.iterdir()) == [secret_file]
    assert (len(key), secret_file.stat().st_mode & 0o777) == (64, 0o600)
    secret_file.unlink()
    assert secret.take().key != key


def test_a_given_secret_is_not_stored_shown_or_handed_to_jobs(secret_file, monkeypatch):
    monkeypatch.setenv(secret.VARIABLE, given := "0123456789abcdef")
    taken = secret.take()
    assert taken.key == given.encode() and not secret_file.exists()
    assert given not in f"{taken} {taken.advice} {job_environment(hide_gpus=True)}"


def test_a_secret_that_would_not_protect_is_refused(secret_file, monkeypatch):
    secret.take()
    secret_file.chmod(0o640)
    with pytest.raises(FeedbenchError, match="Another user can read or change"):
        secret.take()
    for weak in ("", "password"):
        monkeypatch.setenv(secret.VARIABLE, weak)
        with pytest.raises(FeedbenchError, match="FEEDBENCH_SECRET has fewer than 16"):
            secret.take()
    monkeypatch.setenv("XDG_CONFIG_HOME", str(secret_file))
    with pytest.raises(FeedbenchError, match=r"Cannot keep .* Set FEEDBENCH_SECRET"):
        secret.take()


def test_a_message_arrives_as_it_was_sent():
    profiled = Profiled([Breakdown(*np.arange(10.0))], np.int64(3), float("inf"))
    message = [
        Finished([profiled, GpuSamples([0.5], throttled_by=["heat"])], 2**40, 0.1),
        {"--cold": True, "the data": None},
        (Problem(os.fsdecode(b"caf\xe9.jpg differs")), [], ()),
    ]
    assert messages.decode(messages.encode(message)) == message
    array = np.arange(6, dtype=">i4").reshape(2, 3).T
    arrived = messages.decode(messages.encode(array))
    assert np.array_equal(arrived, array) and arrived.dtype == array.dtype


@pytest.mark.parametrize("value", [Path(), np.array([None]), print, secret.Secret(b"", "")])
def test_nothing_but_values_and_listed_records_can_be_sent(value):
    with pytest.raises(TypeError, match="cannot be sent"):
        messages.encode([value])


@pytest.mark.parametrize("data", [["Path", ["str", b"."]], ["array", "O", [1], bytes(8)], "bare"])
def test_nothing_else_can_be_received(data):
    with pytest.raises(ValueError):
        messages.decode(msgspec.msgpack.encode(data))
