"""Starts two nodes as separate launches, each with its own home and its own clock.

They share one network's loopback, unless they are `apart`: then each has a network of its own.
"""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack, contextmanager, suppress

import psutil
from network import CABLE, HOSTS, own_network, two_hosts

SECRET = "what-only-these-two-nodes-know"
COLD = ("-m", "feedbench")
ANOTHER_CLOCK = ["unshare", "--time", "--monotonic=5000", "--fork"]


def tf_config(node, hosts):
    workers = [f"{hosts[0]}:2222", f"{hosts[1]}:2223"]
    return json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": node}})


def command(engine, node, program=COLD, apart=False):
    hosts = HOSTS if apart else ["127.0.0.1"] * 2
    variables = {"FEEDBENCH_SECRET": SECRET, "no_grpc_proxy": ",".join(hosts)}
    if engine == "multi-worker":
        variables["TF_CONFIG"] = tf_config(node, hosts)
        return [*program, "compare", "--multi-worker"], variables
    torchrun = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={node}"]
    variables |= {"GLOO_SOCKET_IFNAME": CABLE} if apart else {}
    return [*torchrun, f"--master-addr={hosts[0]}", *program, "compare"], variables


@contextmanager
def two_nodes(engine, folder, *arguments, on_node_1=(), program=COLD, apart=False):
    with two_hosts() if apart else own_network() as network, ExitStack() as stack:
        nodes = []
        for node in (0, 1):
            isolated = network[node] if apart else network
            words, variables = command(engine, node, program, apart)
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
