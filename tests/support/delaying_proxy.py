"""An HTTP proxy on loopback that delays, counts and spoils requests. `object_store` starts it.

It takes the server's port as its argument, prints its own, and then answers each line of JSON on
its input with its counts. Bodies pass from socket to socket inside the kernel.
"""

import fcntl
import json
import os
import re
import socket
import sys
import threading
import time
from contextlib import suppress

PIECE = 1 << 20
REFUSALS = {
    "slow-down": (503, "SlowDown"),
    "too-many": (429, "TooManyRequests"),
    "expired": (400, "ExpiredToken"),
}
settings = {"delay_ms": 0, "bytes_per_s": None, "faults": [], "matching": "", "page": None}
counts = {"requests": 0, "bytes": 0, "most_in_flight": 0}
lock, in_flight, link_free_at = threading.Lock(), 0, 0.0


def head_of(stream):
    """Reads up to the end of the headers, and not a byte more."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (seen := stream.recv(8192, socket.MSG_PEEK)):
            raise ConnectionError
        end = (head + seen).find(b"\r\n\r\n")
        head += stream.recv(len(seen) if end < 0 else end + 4 - len(head))
    return head


def length_of(head):
    found = re.search(rb"(?im)^content-length: *(\d+)", head)
    return int(found[1]) if found else 0


def pass_on(source, target, size, pipe):
    global link_free_at
    while size:
        rate = settings["bytes_per_s"]
        if not (moved := os.splice(source.fileno(), pipe[1], min(size, PIECE >> 4 * bool(rate)))):
            raise ConnectionError
        size -= moved
        with lock:
            counts["bytes"] += moved
            if rate:  # which all connections share; a little credit makes up for late wake-ups
                link_free_at = due = max(link_free_at, time.monotonic() - 0.01) + moved / rate
        if rate:
            time.sleep(max(0, due - time.monotonic()))
        while moved:
            moved -= os.splice(pipe[0], target.fileno(), moved)


def answer(client, server, pipe, request, fault):
    time.sleep(settings["delay_ms"] / 1000)
    if fault == "drop":
        raise ConnectionError
    is_head = request.startswith(b"HEAD")
    if fault in REFUSALS:
        status, code = REFUSALS[fault]
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        head = f"HTTP/1.1 {status} {code}\r\nContent-Length: {len(body)}\r\n\r\n"
        return client.sendall((head + body * (not is_head)).encode())
    if dropped := {"ignore-range": b"range", "ignore-if-match": b"if-match"}.get(fault):
        request = re.sub(rb"(?im)^%s:.*\n" % dropped, b"", request)
    if settings["page"]:
        request = request.replace(b"list-type=2", b"list-type=2&max-keys=%d" % settings["page"], 1)
    server.sendall(request)
    pass_on(client, server, length_of(request), pipe)
    client.sendall(head := head_of(server))
    size = 0 if is_head else length_of(head)
    if fault == "cut":
        pass_on(server, client, size // 2, pipe)
        raise ConnectionError
    pass_on(server, client, size, pipe)
    if not is_head and b"transfer-encoding: chunked" in head.lower():
        body = b""
        while not body.endswith(b"0\r\n\r\n") and (piece := server.recv(PIECE)):
            client.sendall(piece)
            body = body[-5:] + piece


def serve(client, port):
    global in_flight
    pipe = os.pipe()
    with suppress(OSError):
        fcntl.fcntl(pipe[1], fcntl.F_SETPIPE_SZ, PIECE)
    with suppress(OSError), client, socket.create_connection(("127.0.0.1", port)) as server:
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while request := head_of(client):
            with lock:
                in_flight += 1
                counts["requests"] += 1
                counts["most_in_flight"] = max(counts["most_in_flight"], in_flight)
                is_hit = settings["faults"] and re.search(settings["matching"].encode(), request)
                fault = settings["faults"].pop(0) if is_hit else None
            try:
                answer(client, server, pipe, request, fault)
            finally:
                with lock:
                    in_flight -= 1
    for end in pipe:
        os.close(end)


def accept(listener, port):
    while True:
        threading.Thread(target=serve, args=(listener.accept()[0], port), daemon=True).start()


if __name__ == "__main__":
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    threading.Thread(target=accept, args=(listener, int(sys.argv[1])), daemon=True).start()
    print(listener.getsockname()[1], flush=True)
    for line in sys.stdin:
        with lock:
            print(json.dumps(counts), flush=True)
            if changes := json.loads(line):
                settings.update(changes)
                counts.update(dict.fromkeys(counts, 0))
