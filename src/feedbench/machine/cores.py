"""Counts the cores that this process may use. Containers often see more than they are allowed."""

import math
import os
from contextlib import suppress
from pathlib import Path

from feedbench.errors import FeedbenchError
from feedbench.machine import cgroup, launcher


def usable_cores() -> int:
    quota = cgroup_cores()
    return affinity_cores() if quota is None else min(affinity_cores(), math.ceil(quota))


def cores_per_replica(world: int) -> int:
    """Returns one replica's share of the cores, rounded up so that none is left unused."""
    if (place := _launched_as(world)) and place.cores:
        return min(usable_cores(), place.cores)
    return math.ceil(usable_cores() / replicas_on_this_host(world))


def replicas_on_this_host(world: int) -> int:
    launched = os.environ.get("LOCAL_WORLD_SIZE", "")  # which torchrun sets
    if launched.isdecimal():
        return min(world, int(launched) or world)
    place = _launched_as(world)
    return (place and place.on_this_host) or world


def _launched_as(world: int) -> launcher.LaunchedRank | None:
    """Returns this process's rank if the replicas are a launcher's, and not, say, towers."""
    with suppress(FeedbenchError):  # which is no obstacle to one who gives `rank` and `world`
        if (place := launcher.in_environment()) and place.world == world:
            return place
    return None


def affinity_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cgroup_cores() -> float | None:
    """Returns the tightest CPU quota on this process's cgroup or any above it, in cores."""
    return min(filter(None, map(_quota, cgroup.groups("cpu"))), default=None)


def _quota(group: Path) -> float | None:
    version_1 = [cgroup.read(group / f"cpu.cfs_{name}_us").strip() for name in ("quota", "period")]
    fields = cgroup.read(group / "cpu.max").split() or version_1
    if len(fields) == 2 and fields[0].isdigit():
        return int(fields[0]) / int(fields[1])
    return None
