"""Finds the control groups that limit this process, in either version of the interface."""

from collections.abc import Iterator
from pathlib import Path

MEMBERSHIP, MOUNT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def groups(controller: str) -> Iterator[Path]:
    """Yields the folder of this process's own group, and of every one above it."""
    for line in read(MEMBERSHIP).splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            relative = Path(group.lstrip("/"))
            yield from (MOUNT / controllers / level for level in (relative, *relative.parents))


def read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""
