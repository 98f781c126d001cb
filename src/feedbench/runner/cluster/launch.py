"""This process's place among the ranks, as its launcher describes it."""

import json
import os
from dataclasses import dataclass

from feedbench.devices.peers import Peers, host_and_port
from feedbench.errors import FeedbenchError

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

    @property
    def engine(self) -> str:
        return "torchrun" if self.framework == "torch" else "MultiWorkerMirroredStrategy"

    def peers(self, world: int, job: int) -> Peers:
        """For a job on the first `world` ranks."""
        name = f"feedbench/{self.attempt}/{job}"
        return Peers(self.rank, self.local_rank, self.addresses[:world], name)


def from_environment(*, multi_worker: bool) -> Launch | None:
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
    store, attempt = f"{env['MASTER_ADDR']}:{env['MASTER_PORT']}", env["TORCHELASTIC_RESTART_COUNT"]
    return Launch("torch", rank, world, local_rank, local_world, (store,), attempt)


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
    if len(set(addresses)) < len(addresses):
        raise FeedbenchError("TF_CONFIG names an address twice. Give each worker its own port.")
    own = hosts[rank]
    place = rank, len(hosts), hosts[:rank].count(own), hosts.count(own)
    return Launch("tensorflow", *place, addresses)
