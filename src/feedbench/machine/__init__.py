"""Reports facts about the machine: its cores, memory and GPUs, and what is installed."""

import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import psutil

from feedbench.machine import cores, disk, gpus, memory

PACKAGES = (
    *("feedbench", "numpy", "pillow", "simplejpeg", "cykooz.resizer"),
    *("tensorflow", "torch", "torchvision", "nvidia-dali-cuda120", "tinygrad"),
)


def describe() -> dict[str, Any]:
    """Returns the facts about this machine that a result keeps."""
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
    """Returns the names of the measures that this system cannot give. Only Linux has them all."""
    has = {
        "pss": memory.has_pss(),
        "disk_reads": disk.DiskReads().total() is not None,
        "file_reads": disk.can_count_file_reads(),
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
