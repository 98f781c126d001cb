"""Starts two nodes as separate launches on loopback, each with its own home and its own clock."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil
from network import own_network

WORKERS = ["127.0.0.1:2222", "127.0.0.1:2223"]
COLD = ("-m", "feedbench")
ANOTHER_CLOCK = ["unshare", "--time", "--monotonic=5000", "--fork"]


def tf_config(node):
    return json.dumps({"cluster": {"worker": WORKERS}, "task": {"type": "worker", "index": node}})


def command(engine, node, program=COLD):
    if engine == "multi-worker":
        return [*program, "compare", "--multi-worker"], {"TF_CONFIG": tf_config(node)}
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
    return [*torchrun, "--master-addr=127.0.0.1", *program, "compare"], {}


@contextmanager
def two_nodes(engine, folder, *arguments, on_node_1=(), program=COLD):
    with own_network() as isolated, ExitStack() as stack:
        nodes = []
        for node in (0, 1):
            words, variables = command(engine, node, program)
            variables["FEEDBENCH_HOME"] = str(folder / f"home-{node}")
            words += [*arguments, "--json", folder / f"{node}.json", *(on_node_1 if node else ())]
            output = stack.enter_context((folder / f"{node}.txt").open("w"))
            started = subprocess.Popen(
                [*isolated, *(ANOTHER_CLOCK if node else ()), sys.executable, *map(str, words)],
                env=os.environ | variables | ({"FAULTY_HOST": "1"} if node else {}),
                stdout=output,
                stderr=output,
            )
            stack.callback(started.wait)
            stack.callback(send_to_all, started, signal.SIGKILL)
            nodes.append(started)
        yield nodes


def send_to_all(started, number):
    """As when the whole host goes."""
    family = []
    with suppress(psutil.NoSuchProcess):
        if started.poll() is None:
            family = [root := psutil.Process(started.pid), *root.children(recursive=True)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)
    return family
