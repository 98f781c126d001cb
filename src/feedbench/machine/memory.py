"""Measures how much memory processes use, and how much more they may."""

import functools
from contextlib import suppress
from dataclasses import dataclass

import psutil

from feedbench.machine import cgroup


@dataclass(frozen=True)
class Room:
    free: int
    limit: int
    limited_by: str  # "container" or "machine"


def room() -> Room:
    """Returns the free memory under the tightest limit. The page cache gives way, so it is free."""
    machine = psutil.virtual_memory()
    rooms = [Room(machine.available, machine.total, "machine")]
    for group in cgroup.groups("memory"):
        limit = cgroup.read(group / "memory.max") or cgroup.read(group / "memory.limit_in_bytes")
        used = cgroup.read(group / "memory.current") or cgroup.read(group / "memory.usage_in_bytes")
        if limit.strip().isdigit() and used and int(limit) < machine.total:
            stat = dict(line.split() for line in cgroup.read(group / "memory.stat").splitlines())
            lists = ("active_file", "inactive_file")
            files = sum(int(stat.get(f"total_{name}", stat.get(name, 0))) for name in lists)
            rooms.append(Room(max(0, int(limit) - int(used) + files), int(limit), "container"))
    return min(rooms, key=lambda each: each.free)


@functools.cache
def has_pss() -> bool:
    try:
        return hasattr(psutil.Process().memory_full_info(), "pss")
    except psutil.Error:
        return False


def tree_bytes(pid: int) -> int:
    """Returns the memory of a process and its descendants.

    It is PSS, which counts a shared page once, or RSS where the system has no PSS.
    """
    total = 0
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss if has_pss() else process.memory_info().rss
    return total
