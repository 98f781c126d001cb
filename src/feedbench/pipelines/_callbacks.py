"""Names the work that tf.data and DALI have no operator for, and so call Python to do."""

from feedbench.workloads.workload import Workload


def in_python(work: Workload, reader: str, requests: int | None = None) -> str | None:
    """Returns what a reader "calls back into Python to" do, apart from decoding unusual files."""
    tasks = work.source.work_in_python(reader)
    return " and ".join(tasks) or ("read files ahead" if requests and reader == "dali" else None)


def follows_the_cache(work: Workload) -> bool:
    """Returns whether some of those calls come after the cache, and so go on once it is full."""
    return work.source.kind == "own" and bool(work.recipe.after_cache)
