"""Network namespaces for tests that start servers: one with only a loopback, or two on a cable."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager

SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1
CABLE = "cable"
HOSTS, HOSTS_V6 = ["198.51.100.1", "198.51.100.2"], ["2001:db8::1", "2001:db8::2"]


@contextmanager
def own_network(beside=()):
    """Gives the words to put before a command, so that it runs in there."""
    is_root = os.geteuid() == 0
    make = [*beside, "unshare", "--net"] + ([] if is_root or beside else ["--map-root-user"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*make, sys.executable, __file__], **pipes) as holder:
        assert holder.stdout.readline() == b"up\n", "these tests need network namespaces"
        as_user = [] if is_root else ["--user", "--preserve-credentials"]
        yield ["nsenter", f"--target={holder.pid}", "--net", *as_user]


@contextmanager
def two_hosts():
    """The same for each of two networks, which reach each other at HOSTS and nothing else."""

    def ip(host, *commands):
        subprocess.run([*host, "ip", "-batch", "-"], input="\n".join(commands).encode(), check=True)

    with own_network() as first, own_network(beside=first) as second:
        holder = second[1].removeprefix("--target=")
        ip(first, f"link add {CABLE} type veth peer name {CABLE} netns {holder}")
        for host, v4, v6 in zip((first, second), HOSTS, HOSTS_V6, strict=True):
            addresses = f"address add {v4}/30 dev {CABLE}", f"address add {v6}/64 dev {CABLE} nodad"
            ip(host, *addresses, f"link set {CABLE} up")
        yield first, second


def listeners(pid):
    """In that process's network: the ports that are only on loopback, and the other ports."""
    as_user = [] if os.geteuid() == 0 else ["--user", "--preserve-credentials"]
    listing = subprocess.check_output(
        ["nsenter", f"--target={pid}", "--net", *as_user, "ss", "-Hltn"]
    )
    inward, outward = set(), set()
    for line in listing.decode().splitlines():
        host, _, port = line.split()[3].rpartition(":")
        (inward if host == "127.0.0.1" or host.endswith("%lo") else outward).add(int(port))
    return inward, outward


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    print("up", flush=True)
    sys.stdin.read()
