"""Names the work that tf.data and DALI have no operator for, and so call Python to do."""

from feedbench.data.own import OwnSource
from feedbench.data.pixels import PixelSource
from feedbench.data.source import ArraySource, RecordSource, TextSource
from feedbench.data.stored import StoredRows
from feedbench.workloads.workload import Workload


def in_python(work: Workload, reader: str) -> str | None:
    """Returns what a reader "calls back into Python to" do, apart from decoding unusual files."""
    source, tasks = work.source, []
    if isinstance(source, OwnSource):
        tasks.append("run the workload's own functions")
    if isinstance(source, RecordSource) and not (source.feature and reader == "tf.data"):
        tasks.append("read each record")
    if isinstance(source, ArraySource | PixelSource) and isinstance(source.array, StoredRows):
        tasks.append(f"read rows through {source.array.reader}")
    elif isinstance(source, PixelSource) and not source.is_plain:
        tasks.append("make each row 8-bit RGB")
    if isinstance(source, TextSource) and reader == "dali":
        tasks.append("tokenise")
    return " and ".join(tasks) or None


def follows_the_cache(work: Workload) -> bool:
    """Returns whether some of those calls come after the cache, and so go on once it is full."""
    return isinstance(work.source, OwnSource) and bool(work.recipe.after_cache)
