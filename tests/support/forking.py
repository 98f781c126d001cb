"""Both ends of a Python that is forked from a template, which has done the slow imports.

    forking.py serve DESCRIPTOR MODULE...      is the template
    forking.py run SOCKET REPORT ARGUMENT...   stands in for `python ARGUMENT...`

The fork gets the stand-in's descriptors, folder, environment, network and clock. The two end
together. Its pid is written to the descriptor REPORT, unless that is "-".
"""

import fcntl
import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

LONGEST_REQUEST, MOST_DESCRIPTORS = 1 << 20, 16
# The user's comes first, since it gives the right to enter the others.
NAMESPACES = [*filter(Path.exists, (Path("/proc/self/ns", n) for n in ("user", "net", "time")))]


def stand_in(address, report, *arguments):
    listed = [each for each in Path("/dev/fd").iterdir() if each.name != report]
    descriptors = [int(each.name) for each in listed if each.is_symlink()]  # not the listing's own
    request = json.dumps([arguments, str(Path.cwd()), dict(os.environ), descriptors])
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as template:
        template.connect(address)
        namespaces = [os.open(each, os.O_RDONLY) for each in NAMESPACES]
        socket.send_fds(template, [request.encode()], namespaces + descriptors)
        pid = template.recv(16)
        if report != "-":
            os.write(int(report), pid)
        for each in set(descriptors) - {2}:  # or the other end of a pipe would not see it close
            os.close(each)
        code = int(template.recv(16))
    if code < 0:
        if code != -signal.SIGKILL:
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)


def serve(listener, modules):
    """Returns only in a fork, with its request. Imports nothing until it is first needed."""
    wait_for(listener)
    gc.disable()
    for module in modules:
        importlib.import_module(module)
    gc.freeze()
    gc.enable()
    forks = {}  # by a descriptor that is readable once the fork has ended
    while True:
        ready = wait_for(listener, *forks, *(link for _, link in forks.values()))
        for ended, (pid, link) in list(forks.items()):
            if ended in ready or link in ready:
                os.kill(pid, signal.SIGKILL)
                if link in ready:  # the stand-in was killed, so nothing else will end the jobs
                    with suppress(ProcessLookupError):
                        os.killpg(pid, signal.SIGKILL)
                tell(link, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                link.close()
                os.close(ended)
                del forks[ended]
        if listener in ready:
            link = listener.accept()[0]
            request, descriptors, *_ = socket.recv_fds(link, LONGEST_REQUEST, MOST_DESCRIPTORS)
            if not request:  # the stand-in was killed first
                link.close()
                continue
            if not (pid := os.fork()):
                for each in (listener, link, *(other for _, other in forks.values())):
                    each.close()
                for ended in forks:
                    os.close(ended)
                return descriptors, *json.loads(request)
            for each in descriptors:
                os.close(each)
            forks[os.pidfd_open(pid)] = pid, link
            tell(link, pid)


def wait_for(*readable):
    """The template ends when its standard input does."""
    if sys.stdin in (ready := select.select([sys.stdin, *readable], [], [])[0]):
        os._exit(0)
    return ready


def tell(link, number):
    with suppress(OSError):
        link.send(b"%d" % number)


def become(descriptors, arguments, folder, environment, numbers):
    import ctypes
    import runpy
    import tempfile

    os.setsid()
    for own in NAMESPACES:
        wanted = descriptors.pop(0)
        if not os.path.samestat(os.fstat(wanted), own.stat()):
            assert ctypes.CDLL(None).setns(wanted, 0) == 0, f"cannot enter {own.name}"
        os.close(wanted)
    spare = [fcntl.fcntl(each, fcntl.F_DUPFD, max(numbers) + 1) for each in descriptors]
    for each in descriptors:
        os.close(each)
    for each, number in zip(spare, numbers, strict=True):
        os.dup2(each, number)
        os.close(each)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment, CUDA_VISIBLE_DEVICES="")
    tempfile.tempdir = None
    sys.argv = [each for each in arguments if each != "-u"]
    if sys.argv[0] == "-c":
        exec(sys.argv.pop(1), {"__name__": "__main__"})
    elif sys.argv[0] == "-m":
        del sys.argv[0]
        runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
    else:
        runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    if sys.argv[1] == "run":
        stand_in(*sys.argv[2:])
    else:
        become(*serve(socket.socket(fileno=int(sys.argv[2])), sys.argv[3:]))
