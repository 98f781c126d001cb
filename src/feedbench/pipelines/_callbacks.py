"""Names the work that tf.data and DALI have no operator for, and so call Python to do."""

from feedbench.workloads.workload import Workload


def in_python(work: Workload, reader: str) -> str | None:
    """Returns what a reader "calls back into Python to" do, apart from decoding unusual files."""
    return " and ".join(work.source.work_in_python(reader)) or None


def follows_the_cache(work: Workload) -> bool:
    """Returns whether some of those calls come after the cache, and so go on once it is full."""
    return work.source.kind == "own" and bool(work.recipe.after_cache)
