"""Peers are the replicas that other launches run, as a job's process needs to know them."""

import ipaddress
from dataclasses import dataclass


@dataclass(frozen=True)
class Peers:
    rank: int
    local_rank: int  # among the ranks of this host, so also its GPU
    addresses: tuple[str, ...]  # of torchrun's store, or of each of TensorFlow's workers
    job: str  # keeps this job's keys apart from those of earlier ones


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host.strip("[]"), int(port)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
