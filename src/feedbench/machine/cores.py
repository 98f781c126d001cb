"""How many cores this process may use. Containers often see more than they are allowed."""

import math
import os
from pathlib import Path


def usable_cores() -> int:
    quota = cgroup_cores()
    return affinity_cores() if quota is None else min(affinity_cores(), math.ceil(quota))


def cores_per_replica(world: int) -> int:
    return max(1, usable_cores() // world)


def affinity_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def cgroup_cores(
    membership: Path = Path("/proc/self/cgroup"), mount: Path = Path("/sys/fs/cgroup")
) -> float | None:
    """The tightest CPU quota on this process's cgroup or any above it, in cores."""
    quotas = []
    for line in _read(membership).splitlines():
        _, controllers, group = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        relative = Path(group.lstrip("/"))
        quotas += [_quota(mount / controllers / level) for level in (relative, *relative.parents)]
    return min((quota for quota in quotas if quota), default=None)


def _quota(group: Path) -> float | None:
    version_1 = f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
    fields = (_read(group / "cpu.max") or version_1).split()
    if len(fields) == 2 and fields[0].isdigit():
        return int(fields[0]) / int(fields[1])
    return None


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
