"""How much memory processes use, and how much more they may."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from feedbench.machine import cgroup


@dataclass(frozen=True)
class Room:
    free: int
    limit: int
    limited_by: str  # "container" or "machine"


def room(membership: Path = cgroup.MEMBERSHIP, mount: Path = cgroup.MOUNT) -> Room:
    """Under the tightest limit. The page cache counts as free, since it gives way."""
    machine = psutil.virtual_memory()
    rooms = [Room(machine.available, machine.total, "machine")]
    for group in cgroup.groups("memory", membership, mount):
        limit = cgroup.read(group / "memory.max") or cgroup.read(group / "memory.limit_in_bytes")
        used = cgroup.read(group / "memory.current") or cgroup.read(group / "memory.usage_in_bytes")
        if limit.strip().isdigit() and used and int(limit) < machine.total:
            stat = dict(line.split() for line in cgroup.read(group / "memory.stat").splitlines())
            lists = ("active_file", "inactive_file")
            files = sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in lists)
            rooms.append(Room(max(0, int(limit) - int(used) + files), int(limit), "container"))
    return min(rooms, key=lambda each: each.free)


def tree_bytes(pid: int) -> int:
    """PSS, which counts a shared page once, of a process and all its descendants."""
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.uss)
    return total
