"""Chooses the cached builders that a search may turn to, by what fits in memory and on disk."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace

from feedbench.cache import size
from feedbench.cache.store import Store
from feedbench.machine.disk import CAN_EVICT
from feedbench.pipelines._specs import STOCK, PipelineSpec
from feedbench.units import size_text
from feedbench.workloads.workload import Workload, only_gathers

_SMALLEST_USEFUL_SHARE = 0.05


@dataclass(frozen=True)
class Variant:
    """A builder that the search may turn to, with its cache's size for the whole source."""

    builder: str
    cache_bytes: int = 0
    memory_bytes: int = 0  # that the cache takes
    budget_mb: float | None = None
    cold: bool = False  # whether the page cache could not hold it


def cache_variants(
    work: Workload, spec: PipelineSpec, may_add: bool, spare: float, note: Callable[[str], None]
) -> list[Variant]:
    """Returns the builders to search, cheapest first. A cache may take `spare` bytes of memory."""
    is_cached = bool(STOCK[spec.name].cache)
    forms = [name for name, stock in STOCK.items() if stock.adds_cache_to == spec.name]
    forms.sort(key=lambda name: STOCK[name].cache == "memory")  # less memory is tried first
    added = forms if may_add and not only_gathers(work) else ()
    names = (spec.name,) if is_cached else added
    if not names or (STOCK[spec.name].cache == "mapped" and only_gathers(work)):
        return [Variant(spec.name)]
    whole = size.predict(replace(work, skips_bad=True))
    disk = shutil.disk_usage(Store.at(spec.settings.get("directory")).root).free
    budget_mb = spec.settings.get("budget_mb")
    cached = (_variant(name, whole, (max(0, spare), disk), budget_mb, note) for name in names)
    return [*([] if is_cached else [Variant(spec.name)]), *filter(None, cached)]


def _variant(
    name: str,
    whole: size.Prediction,
    room: tuple[float, int],
    budget_mb: float | None,
    note: Callable[[str], None],
) -> Variant | None:
    spare, disk = room
    if STOCK[name].cache == "memory":
        needed, free, where = whole.memory_needed_bytes, spare, "memory"
        if needed <= free:
            return Variant(name, whole.memory_bytes, needed)
    elif STOCK[name].cache == "disk":
        needed, free, where = whole.disk_bytes, disk, "disk"
        if needed <= free:
            return Variant(name, needed, cold=needed > spare and CAN_EVICT)
    else:
        needed, free = whole.memory_bytes, min(room)
        where = "memory" if spare < disk else "disk"
        if not budget_mb and _SMALLEST_USEFUL_SHARE * needed <= free < needed:
            budget_mb = math.floor(free / 1e6)
        if budget_mb or needed <= free:
            held = min(needed, round(1e6 * budget_mb)) if budget_mb else needed
            return Variant(name, held, held, budget_mb)
    note(
        f"{name} was left out: the whole source's cache would need about {size_text(needed)} of "
        f"{where}, and there is {size_text(free)} to spare."
    )
    return None
