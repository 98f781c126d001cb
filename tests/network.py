"""A network namespace with only a loopback, for servers that listen on every interface."""

import fcntl
import os
import socket
import struct
import subprocess
import sys
from contextlib import contextmanager

SIOCSIFFLAGS, IFF_UP = 0x8914, 0x1


@contextmanager
def own_network():
    """Gives the words to put before a command, so that it runs in there."""
    is_root = os.geteuid() == 0
    make = ["unshare", "--net"] + ([] if is_root else ["--map-root-user"])
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*make, sys.executable, __file__], **pipes) as holder:
        assert holder.stdout.readline() == b"up\n", "these tests need network namespaces"
        as_user = [] if is_root else ["--user", "--preserve-credentials"]
        yield ["nsenter", f"--target={holder.pid}", "--net", *as_user]


if __name__ == "__main__":
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    print("up", flush=True)
    sys.stdin.read()
