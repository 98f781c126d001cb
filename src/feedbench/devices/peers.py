"""Peers are the replicas that other launches run, as a job's process needs to know them."""

import ipaddress
from dataclasses import dataclass

WITHOUT_WORKERS = "On one host, --gpus N needs no server: use that in place of --multi-worker."


@dataclass(frozen=True)
class Peers:
    rank: int
    local_rank: int  # among the ranks of this host, so also its GPU
    addresses: tuple[str, ...]  # of torchrun's store, or of each of TensorFlow's workers
    job: str  # keeps this job's keys apart from those of earlier ones
    on_one_host: bool = True  # if so, no other host can reach what the job starts


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
