"""Whether the caches that hold a subset could hold the whole source."""

import math
import shutil
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from feedbench.cache import size
from feedbench.cache.store import Store
from feedbench.commands.compare.request import Request
from feedbench.commands.compare.result import CANNOT_WIN
from feedbench.machine import memory
from feedbench.pipelines._registry import STOCK, PipelineSpec
from feedbench.units import size_text
from feedbench.workloads.workload import only_gathers


class Capacity(NamedTuple):
    fits: bool
    note: str | None = None


def of_caches(request: Request, hosts: Sequence[str]) -> dict[str, Capacity]:
    """By the label of each stock pipeline that has a cache."""
    kinds = ["memory", "disk"]
    kinds += [] if only_gathers(request.work) else ["mapped"]
    if not (cached := [spec for spec in request.specs if spec.stock and spec.stock.cache in kinds]):
        return {}
    whole = size.predict(replace(request.work, skips_bad=True))
    share = request.replicas_here(hosts) / request.gpus[-1]
    return {spec.label: _capacity(spec, whole, share, request.cold) for spec in cached}


def _capacity(spec: PipelineSpec, whole: size.Prediction, share: float, cold: bool) -> Capacity:
    needed, free, where = share * whole.memory_needed_bytes, memory.room().free, "memory"
    if STOCK[spec.name].cache == "mapped":
        share = 1  # every sample comes to every host in time
        if (held := 1e6 * (spec.settings.get("budget_mb") or math.inf) / whole.memory_bytes) < 1:
            return Capacity(
                False,
                f"{CANNOT_WIN}its budget holds only {held:.0%} of the whole source, and more of "
                "the part that was timed",
            )
    if STOCK[spec.name].cache != "memory":
        needed, in_memory, where = share * whole.disk_bytes, free, "disk"
        free = shutil.disk_usage(Store.at(spec.settings.get("directory")).root).free
        if in_memory < needed <= free and not cold:
            return Capacity(
                True,
                f"the whole source's cache would be about {size_text(needed)}, too large for the "
                "page cache that served this one. Use --cold to read it from disk",
            )
    if needed <= free:
        return Capacity(True)
    return Capacity(
        False,
        f"{CANNOT_WIN}the whole source's cache would need about {size_text(needed)} of {where}, "
        f"and {size_text(free)} is free",
    )
