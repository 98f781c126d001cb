"""A Launch is this process's place among the ranks, as its launcher describes it."""

import json
import os
from dataclasses import dataclass

from feedbench.devices.peers import Peers, host_and_port, is_loopback
from feedbench.errors import FeedbenchError
from feedbench.machine import loopback

_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'


@dataclass(frozen=True)
class Launch:
    framework: str
    rank: int
    world: int
    local_rank: int
    local_world: int
    addresses: tuple[str, ...]  # see Peers
    attempt: str = ""  # torchrun's store outlives a restart
    has_own_store: bool = False  # whether torchrun leaves it to rank 0 to start the store

    @property
    def engine(self) -> str:
        return "torchrun" if self.framework == "torch" else "MultiWorkerMirroredStrategy"

    def is_on_one_host(self, world: int) -> bool:
        """Returns whether the first `world` ranks share a host. They all give the same answer."""
        hosts = {host_and_port(address)[0] for address in self.addresses[:world]}
        if all(map(is_loopback, hosts)):
            return True
        if self.framework == "tensorflow":
            return len(hosts) == 1
        return self.rank == self.local_rank and world <= self.local_world

    def peers(self, world: int, job: int) -> Peers:
        """Returns what this rank's part of a job on the first `world` ranks needs to meet them."""
        name, together = f"feedbench/{self.attempt}/{job}", self.is_on_one_host(world)
        return Peers(self.rank, self.local_rank, self.addresses[:world], name, together)


def from_environment(*, multi_worker: bool) -> Launch | None:
    """Returns the launch that torchrun or TF_CONFIG describes, or None for a run by itself."""
    env, under_torchrun = os.environ, "TORCHELASTIC_RUN_ID" in os.environ
    if multi_worker and under_torchrun:
        raise FeedbenchError(
            "--multi-worker does not run under torchrun. Drop one of them; with --framework torch, "
            "torchrun runs the tf.data pipelines too."
        )
    if multi_worker:
        return _from_tf_config(env.get("TF_CONFIG", ""))
    if not under_torchrun:
        return None
    place = (int(env[name]) for name in ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"))
    rank, world, local_rank, local_world = place
    host, has_own_store = env["MASTER_ADDR"], env.get("TORCHELASTIC_USE_AGENT_STORE") != "True"
    if has_own_store and (local_world == world or is_loopback(host)):
        host = loopback.ADDRESS
    store, attempt = f"{host}:{env['MASTER_PORT']}", env["TORCHELASTIC_RESTART_COUNT"]
    return Launch("torch", rank, world, local_rank, local_world, (store,), attempt, has_own_store)


def _from_tf_config(text: str) -> Launch:
    try:
        config = json.loads(text)
        cluster, task = config["cluster"], config["task"]
        tasks = [
            ((kind, index), address)
            for kind in ("chief", "worker")
            for index, address in enumerate(cluster.get(kind, []))
        ]
        rank = [name for name, _ in tasks].index((task["type"], int(task["index"])))
        addresses = tuple(address for _, address in tasks)
        hosts, ports = zip(*map(host_and_port, addresses), strict=True)
        if not all(hosts) or not all(0 < port < 65536 for port in ports):
            raise ValueError
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = "is not JSON that names this task among the workers" if text else "is not set"
        raise FeedbenchError(
            f"--multi-worker reads TF_CONFIG, which {cause}. Give each GPU a worker with its own "
            f"host:port, as in {_EXAMPLE}"
        ) from error
    machines = [loopback.ADDRESS if is_loopback(host) else host for host in hosts]
    if len(set(zip(machines, ports, strict=True))) < len(addresses):
        raise FeedbenchError("TF_CONFIG names an address twice. Give each worker its own port.")
    own = hosts[rank]
    place = rank, len(hosts), hosts[:rank].count(own), hosts.count(own)
    return Launch("tensorflow", *place, addresses)
