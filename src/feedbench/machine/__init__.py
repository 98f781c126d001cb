"""Facts about the machine: its cores, its GPUs and what is installed."""

import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import psutil

from feedbench.machine import cores, gpus, memory, page_cache, reads

PACKAGES = (
    *("feedbench", "numpy", "pillow", "simplejpeg", "cykooz.resizer"),
    *("tensorflow", "torch", "nvidia-dali-cuda120"),
)


def describe() -> dict[str, Any]:
    return {
        "platform": platform.platform(),
        "cpu": _cpu_model(),
        "usable_cores": cores.usable_cores(),
        "affinity_cores": cores.affinity_cores(),
        "cgroup_cores": cores.cgroup_cores(),
        "memory_bytes": psutil.virtual_memory().total,
        "versions": {"python": platform.python_version()} | {p: _version(p) for p in PACKAGES},
        "gpus": gpus.visible_gpus(),
        "lacks": _lacks(),
    }


def _lacks() -> list[str]:
    """The measures that only Linux has."""
    has = {
        "pss": memory.has_pss(),
        "disk_reads": page_cache.DiskReads().total() is not None,
        "file_reads": reads.can_count(),
    }
    return [name for name, is_there in has.items() if not is_there]


def _cpu_model() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    for line in cpuinfo.read_text().splitlines() if cpuinfo.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def _version(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None
