"""The `memory` part of a ProfileResult, and its sentences."""

from typing import Any

from feedbench.commands.profile.records import memory_growth
from feedbench.commands.profile.records.memory_growth import SHARED, Growth
from feedbench.commands.profile.records.records import Run
from feedbench.units import size_text


def figures(run: Run) -> dict[str, Any] | None:
    memory = run.memory
    if memory is None or not memory.readings:
        return None
    trainers = {each.pid for each in run.ranks}
    training = workers = 0
    for reading in memory.readings:
        uses = reading.processes
        training = max(training, sum(uses[pid].resident for pid in trainers & uses.keys()))
        theirs = memory_growth.workers(reading, trainers)
        workers = max(workers, sum(uses[pid].private for pid in theirs))
    growths = memory_growth.growths(run)
    return {
        "peak_bytes": memory.peak,
        "training_peak_bytes": training if trainers else None,
        "workers_peak_bytes": workers if trainers else None,
        "limit_bytes": memory.limit,
        "limited_by": memory.limited_by,
        "least_free_bytes": min(each.free for each in memory.readings),
        "shared": {
            "size_bytes": memory.shared_size or None,
            "peak_used_bytes": memory.shared_peak,
            "peak_held_bytes": memory.shared_held,
            "projected_bytes": memory_growth.shared_needed(run),
        },
        "growth": [
            {
                "of": each.of,
                "rank": None if each.of == SHARED else each.process.rank,
                "pids": each.pids,
                "bytes_per_s": each.per_s,
                "bytes_per_step": each.per_step,
                "bytes_per_epoch": each.per_epoch,
                "seconds_to_limit": seconds_to_limit(each, growths),
            }
            for each in growths
        ],
    }


def seconds_to_limit(growth: Growth, growths: list[Growth]) -> float | None:
    """All that grows draws on the same memory. None where each epoch gives it back."""
    if growth.restarts:
        return None
    rivals = [growth] if growth.of == SHARED else [each for each in growths if not each.restarts]
    return growth.room / sum(each.per_s for each in rivals)


def lines(figures: dict[str, Any]) -> list[str]:
    workers, shared = figures["workers_peak_bytes"], figures["shared"]
    theirs = f" ({size_text(workers)} in workers)" if workers else ""
    said = [
        f"Memory peaked at {size_text(figures['peak_bytes'])}{theirs} of the "
        f"{figures['limited_by']}'s {size_text(figures['limit_bytes'])}."
    ]
    held, projected = shared["peak_held_bytes"], shared["projected_bytes"]
    if shared["size_bytes"] and max(held, projected) >= 1e6:
        full = f"; with full queues the loaders need {size_text(projected)}"
        said.append(
            f"Shared memory peaked at {size_text(shared['peak_used_bytes'])} of "
            f"{size_text(shared['size_bytes'])}{full if projected > held else ''}."
        )
    return said
